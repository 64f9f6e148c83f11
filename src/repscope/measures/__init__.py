"""What can be measured about layers."""
