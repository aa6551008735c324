"""Plan, count, finish."""
