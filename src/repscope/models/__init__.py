"""Loading a model, running it on data, and keeping what its layers give."""
