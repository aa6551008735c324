"""Pairs predictions with labels, and audits the ids."""
