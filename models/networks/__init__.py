"""ShapeHD's and MarrNet's networks, and the interfaces that any other must follow."""
