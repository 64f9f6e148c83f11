"""Results as figures: a file for each analysis, named as its package, and what they share."""
