"""Errors, results, registries, devices and memory, and files."""
