"""Activations, their store, and the readers of tables, audio and images."""
