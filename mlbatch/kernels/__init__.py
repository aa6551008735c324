"""The inner loops for which Polars and NumPy have no fast primitive. They check no bounds: callers do."""
