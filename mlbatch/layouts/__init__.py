"""Columns in any layout, as one canonical batch. What a column means is decided once, from a sample."""
