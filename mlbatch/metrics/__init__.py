"""Merged statistics to numbers. A metric is a pure function of a view, and gives one value for each group."""
