"""Decides once, on the client, what each column means."""
