"""Runs jobs on a cluster of separate hosts, and checks that each gives the bits of a local run."""
