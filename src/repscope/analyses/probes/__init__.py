"""Probes: can a label be read from a frozen layer?"""
