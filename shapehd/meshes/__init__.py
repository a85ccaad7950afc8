"""Mesh sources: finding the files, and reading them into the world frame."""
