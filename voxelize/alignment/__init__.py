"""Finding each shape's up and front from its grid, and from the rest of its category."""
