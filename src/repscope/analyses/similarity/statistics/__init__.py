"""What the formulas need, computed once for all measures that need it."""
