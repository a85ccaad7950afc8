"""From a command's options to settings."""

import re
from argparse import Namespace

from shapehd.config import Settings, merge
from shapehd.errors import ShapeHDError
from shapehd.workspace import read_settings


def settings_of(arguments: Namespace) -> Settings:
    """Gather the settings given. A flag counts for more than `--set`, and that than `--config`."""
    layers = [read_settings(arguments.config)] if arguments.config else []
    for assignment in arguments.set:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ShapeHDError(f"--set takes NAME=VALUE, not {assignment!r}")
        value = text.strip("[]").split(",") if path.endswith("widths") else text
        layers.append(_nested(path, value))
    for assignment in getattr(arguments, "axes", None) or []:
        if not (match := re.fullmatch(r"(.+)=([^,]*),([^,]*)", assignment)):
            raise ShapeHDError(f"--axes takes CATEGORY=UP,FRONT, not {assignment!r}")
        category, up, front = (part.strip() or None for part in match.groups())
        layers.append({"source": {"axes": {category: {"up": up, "front": front}}}})
    for name, given in vars(arguments).items():
        if name.startswith("setting:") and given is not None:
            layers += [_nested(path, given) for path in name.removeprefix("setting:").split(",")]
    return merge(*layers)


def _nested(path: str, value: object) -> Settings:
    name, _, rest = path.partition(".")
    return {name: _nested(rest, value) if rest else value}
