"""What two discrete sources tell about a target, split into parts."""
