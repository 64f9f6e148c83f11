"""The Neural Information Squeezer."""
