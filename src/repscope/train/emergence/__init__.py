"""Causal emergence: squeezers of several sizes, against the micro scale."""
