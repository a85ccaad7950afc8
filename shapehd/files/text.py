"""Decoding text, and comparing names, as Windows, macOS and Linux write them."""

import unicodedata

from bs4.dammit import UnicodeDammit


def decode_text(content: bytes) -> str:
    """Decode text as its byte order mark says, or else as UTF-8, or else as Windows-1252."""
    encodings = ["utf-8", "cp1252", "latin-1"]
    return str(UnicodeDammit(content, user_encodings=encodings).unicode_markup) if content else ""


def folded(name: str) -> str:
    """Return a name in a form that ignores letter case, and how accents are composed."""
    return unicodedata.normalize("NFC", name).lower()
