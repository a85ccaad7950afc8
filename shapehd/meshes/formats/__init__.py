"""A parser for each mesh format. Each returns a triangle soup."""
