"""Partial settings: nested dictionaries, as in a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from shapehd.errors import ShapeHDError

Settings = dict[str, Any]
"""Changes to a preset."""
Key = tuple[str, ...]
"""The path to one setting, such as `("source", "up")`."""


def merge(*layers: Settings) -> Settings:
    """Lay each of the settings over those before it. None leaves a value as it was."""
    merged: Settings = {}
    for layer in layers:
        for name, value in layer.items():
            if isinstance(value, dict):
                below = merged.get(name)
                merged[name] = merge(below if isinstance(below, dict) else {}, value)
            elif value is not None:
                merged[name] = value
    return merged


def flatten(settings: Settings) -> dict[Key, Any]:
    flat: dict[Key, Any] = {}
    for name, value in settings.items():
        inner = flatten(value) if isinstance(value, dict) else {(): value}
        flat |= {(name, *key): leaf for key, leaf in inner.items()}
    return flat


def nest(flat: dict[Key, Any]) -> Settings:
    def branch(key: Key, value: Any) -> Any:
        return {key[0]: branch(key[1:], value)} if key else value

    return merge(*(branch(key, value) for key, value in flat.items()))


def read_settings(path: Path) -> Settings:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ShapeHDError(f"{path} is not a UTF-8 TOML file: {error}") from error
