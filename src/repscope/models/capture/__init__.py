"""``rs.capture``: from a running model to activations, in memory or in a store."""
