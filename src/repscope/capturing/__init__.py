"""Running a model on data, and keeping what its layers give."""
