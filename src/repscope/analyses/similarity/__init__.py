"""How alike two layers are."""
