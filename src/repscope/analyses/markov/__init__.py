"""Effective information of a system with a finite number of states."""
