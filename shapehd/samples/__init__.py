"""Procedural shapes, skies and backdrops, so that the whole pipeline runs with no download."""
