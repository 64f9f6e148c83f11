"""What a layer holds (probes), and what the model uses (reliance)."""
