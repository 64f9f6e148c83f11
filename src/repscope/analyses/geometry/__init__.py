"""The shape of each layer's cloud of rows."""
