"""A compiled tokenizer that splits the text of a mesh file into lines of numbers."""

import codecs
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numba import njit

from shapehd.files.text import decode_text

_SPACE, _HASH, _PLUS, _COMMA, _MINUS, _POINT, _SLASH, _ZERO, _BACKSLASH, _E = b" #+,-./0\\e"
_POWERS = 10.0 ** np.arange(-300, 301)


class Tokens(NamedTuple):
    """The tokens of a text are grouped into lines, without comments and empty lines."""

    text: bytes
    numbers: Float[np.ndarray, "tokens"]
    """A token's value is read up to its first slash, and is NaN if it is no number."""
    after_slash: Int[np.ndarray, "tokens"]
    """The integer after that slash is OBJ's texture index, or 0 if there is none."""
    first: Int[np.ndarray, "lines"]
    """Each line starts at this token index."""
    counts: Int[np.ndarray, "lines"]
    """Each line has this many tokens."""
    offsets: Int[np.ndarray, "lines"]
    """Each line's first token starts at this byte of the text."""

    def columns(self, lines: Int[np.ndarray, "n"], start: int, stop: int) -> np.ndarray:
        """Return some of the tokens of `lines` as a table, with NaN where a line is too short."""
        positions = np.arange(start, stop)
        values = self.numbers.take(self.first[lines, None] + positions, mode="clip")
        return np.where(positions < self.counts[lines, None], values, np.nan)

    def lines(self, keyword: bytes) -> Int[np.ndarray, "n"]:
        """Return the lines that start with `keyword`, in either case."""
        text, lines = np.frombuffer(self.text, np.uint8), np.arange(len(self.offsets))
        for position, letter in enumerate(keyword):
            lines = lines[text[self.offsets[lines] + position] | 32 == letter]
        return lines[text[self.offsets[lines] + len(keyword)] <= _SPACE]


def narrowed(text: bytes) -> bytes:
    """Return text with one byte for each ASCII character, which is what the parsers scan."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return decode_text(text).encode()
    return text.removeprefix(codecs.BOM_UTF8)


def tokenize(text: bytes) -> Tokens:
    text = narrowed(text) + b"\n"
    numbers, after_slash, first, offsets = _scan(np.frombuffer(text, np.uint8))
    return Tokens(text, numbers, after_slash, first, np.diff(first, append=len(numbers)), offsets)


def ranges(starts: Int[np.ndarray, "n"], lengths: Int[np.ndarray, "n"]) -> Int[np.ndarray, "m"]:
    """Return `range(start, start + length)` for each pair, concatenated."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


@njit(cache=True, nogil=True)
def _scan(text: UInt8[np.ndarray, "bytes"]) -> tuple[np.ndarray, ...]:
    """Tokenize a text that ends with a line feed."""
    capacity = 0
    for at in range(1, len(text)):
        capacity += (text[at - 1] > _SPACE) & (text[at] <= _SPACE)
    numbers, after_slash = np.empty(capacity), np.zeros(capacity, np.int32)
    first, offsets = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    at = tokens = lines = 0
    starts_line, is_continued = True, False
    while at < len(text):
        byte = text[at]
        if byte <= _SPACE:
            starts_line |= _ends_line(byte) and not is_continued
        elif byte == _HASH:
            while not _ends_line(text[at + 1]):
                at += 1
        elif byte == _BACKSLASH and _ends_line(text[at + 1]):
            is_continued = True
        else:
            if starts_line:
                first[lines], offsets[lines] = tokens, at
                lines += 1
            starts_line = is_continued = False
            numbers[tokens], at = _number(text, at)
            if text[at] == _SLASH:
                second, at = _number(text, at + 1)
                after_slash[tokens] = second if abs(second) < 2e9 else 0
            elif text[at] > _SPACE and text[at] != _HASH:
                numbers[tokens] = np.nan
            tokens += 1
            while text[at] > _SPACE and text[at] != _HASH:
                at += 1
            continue
        at += 1
    return numbers[:tokens], after_slash[:tokens], first[:lines], offsets[:lines]


@njit(cache=True, inline="always")
def _ends_line(byte: int) -> bool:
    return byte == 10 or byte == 13


@njit(cache=True, inline="always")
def _number(text: UInt8[np.ndarray, "bytes"], at: int) -> tuple[float, int]:
    """Return the number here, or NaN, and where it ends. It may have a decimal comma."""
    sign, at = _sign(text, at)
    value, digits, at = _digits(text, at, 0.0)
    decimals, exponent = 0, 0.0
    if text[at] == _POINT or (text[at] == _COMMA and _ZERO <= text[at + 1] <= _ZERO + 9):
        value, decimals, at = _digits(text, at + 1, value)
    if digits + decimals == 0:
        return np.nan, at
    if text[at] | 32 == _E:
        direction, at = _sign(text, at + 1)
        exponent, _, at = _digits(text, at, 0.0)
        exponent *= direction
    return sign * value / _POWERS[300 + int(min(max(decimals - exponent, -300), 300))], at


@njit(cache=True, inline="always")
def _sign(text: UInt8[np.ndarray, "bytes"], at: int) -> tuple[float, int]:
    return -1.0 if text[at] == _MINUS else 1.0, at + (text[at] == _MINUS or text[at] == _PLUS)


@njit(cache=True, inline="always")
def _digits(text: UInt8[np.ndarray, "bytes"], at: int, value: float) -> tuple[float, int, int]:
    """Append the digits that start here to `value`, and return it, their count and their end."""
    start = at
    while _ZERO <= text[at] <= _ZERO + 9:
        value = 10 * value + (text[at] - _ZERO)
        at += 1
    return value, at - start, at
