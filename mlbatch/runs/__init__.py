"""A counted run: what it holds, when two go together, and how it is merged, saved and loaded."""
