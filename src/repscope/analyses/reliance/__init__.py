"""Reliance: do the model's outputs move when a cue is changed inside it?"""
