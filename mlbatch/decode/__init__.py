"""Turns columns into the canonical batch, on the workers, and proves on every row what `infer` decided."""
