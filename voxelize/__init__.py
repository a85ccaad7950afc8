"""Mesh to grid, grid to mesh, and grid files."""
