"""Partial settings: nested dictionaries, as in a TOML file."""

import re
import tomllib
from pathlib import Path
from typing import Any

from shapehd.errors import ShapeHDError

Settings = dict[str, Any]
"""Changes to a preset."""
Key = tuple[str, ...]
"""The path to one setting, such as `("source", "up")`."""

_ADVICE = {
    r"[\u2018\u2019\u201c-\u201e]": ". Its quotes must be straight ones",
    r'"[^"\n]*\\': ". Put a path with backslashes in single quotes",
    "\xa0": ". It has a no-break space, as text from a web page may",
    r"=\s*\d+,\d": ". Write numbers with a decimal point",
}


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
    from shapehd.files.text import decode_text  # This module is imported for `--help`.

    text = re.sub(r"\r\n?", "\n", decode_text(path.read_bytes()))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        advice = next((advice for sign, advice in _ADVICE.items() if re.search(sign, text)), "")
        raise ShapeHDError(f"{path} is not a TOML file: {error}{advice}") from error
