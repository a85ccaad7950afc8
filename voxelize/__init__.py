"""Voxelizing meshes, meshing occupancy grids, and reading and writing grid files."""
