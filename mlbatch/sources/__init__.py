"""Paths, file formats and objects in memory, read as chunks of Arrow columns."""
