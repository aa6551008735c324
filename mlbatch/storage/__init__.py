"""Bytes at rest: local and remote paths, and scratch files."""
