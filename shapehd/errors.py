"""The one exception that is meant for users."""


class ShapeHDError(Exception):
    """Bad input or a missing step. The message names the cause, and needs no traceback."""
