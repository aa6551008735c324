"""All scheduling: one Dask graph, on threads or on a cluster."""
