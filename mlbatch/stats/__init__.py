"""Canonical batches, counted into statistics. Nothing here computes a metric."""
