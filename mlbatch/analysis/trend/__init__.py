"""Metrics over time, and the changes that last."""
