"""Decoding text, and comparing names, as Windows, macOS and Linux write them."""

import unicodedata

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 with a byte order mark, or Windows-1252."""
    # An unbounded threshold keeps valid text from being rejected for looking unusual.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    return str(matches.best())


def folded(name: str) -> str:
    """Return a name in a form that ignores letter case, and how accents are composed."""
    return unicodedata.normalize("NFC", name).lower()
