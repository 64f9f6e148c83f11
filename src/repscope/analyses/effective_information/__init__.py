"""Effective information of maps with continuous inputs."""
