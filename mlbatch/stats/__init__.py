"""Batches to statistics. Start with `statistic.py`; most other files here are one statistic each."""
