"""Statistics of layers, computed once, in bounded memory, on a CPU or a GPU."""
