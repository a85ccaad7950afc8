"""Coordinate frames, cameras, and the surface of an occupancy grid."""
