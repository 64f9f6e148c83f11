"""Plots as inline SVG that follows the theme and shows its values on hover."""
