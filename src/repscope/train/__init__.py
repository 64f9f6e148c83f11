"""Learning representations, and watching them form."""
