"""Time series, as pairs of a state and the next one."""
