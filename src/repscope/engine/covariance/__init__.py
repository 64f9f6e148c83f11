"""The covariance route: products of layers, streamed over their rows."""
