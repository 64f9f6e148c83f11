"""The geometry of a model while it trains."""
