"""What can be learnt about layers: a package for each question."""
