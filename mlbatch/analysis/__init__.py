"""From numbers to decisions: intervals, comparisons, gates and thresholds."""
