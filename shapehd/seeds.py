"""Ids and random numbers that follow from names, never from the order of work."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np


def fingerprint(*values: object) -> str:
    """Return 16 hex digits that identify the JSON-like `values`."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@cache
def source_digest() -> str:
    """Identify the whole of shapehd's code."""
    root, digest = Path(__file__).parent, hashlib.sha256()
    for path in sorted([*root.glob("*.py"), *root.glob("*/**/*.py")]):  # `**` follows no link.
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def seed_for(*values: object) -> int:
    return int(fingerprint(*values), 16)


def random_for(*values: object) -> np.random.Generator:
    """Return a generator that depends on `values` alone."""
    return np.random.default_rng(seed_for(*values))
