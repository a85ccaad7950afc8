"""A shape network that estimates the camera pose, and unprojects the sketch into the grid."""
