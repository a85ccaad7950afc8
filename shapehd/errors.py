"""The exceptions that are meant for users."""


class ShapeHDError(Exception):
    """Bad input or a missing step. The message names the cause, and needs no traceback."""


class DamagedFileError(ShapeHDError):
    """A file of the workspace is cut short or corrupt. Where it can be, it is made again."""
