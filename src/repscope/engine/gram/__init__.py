"""The Gram route: kernels between rows, a tile at a time."""
