"""`--where`: SQL conditions, typed by the table and run by Polars. They mean what they do in DuckDB, or are refused."""
