"""A detector's errors: the equal error rate and the DET curve."""
