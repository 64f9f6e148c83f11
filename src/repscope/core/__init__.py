"""Errors, results and the registry of measures. Nothing here imports torch."""
