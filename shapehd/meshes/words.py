"""Splitting the text of an OBJ or OFF file into lines of numbers, at the speed of reading it."""

import codecs
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numba import njit

_SPACE, _HASH, _PLUS, _MINUS, _POINT, _SLASH, _ZERO, _BACKSLASH, _E = b" #+-./0\\e"
_POWERS = 10.0 ** np.arange(-300, 301)


class Words(NamedTuple):
    """A text's words, without its comments and empty lines."""

    text: bytes
    numbers: Float[np.ndarray, "words"]
    """Each word's value up to its first slash; NaN if it is no number."""
    after_slash: Int[np.ndarray, "words"]
    """The whole number after that slash, or 0."""
    first: Int[np.ndarray, "lines"]
    """The index of each line's first word."""
    counts: Int[np.ndarray, "lines"]
    """How many words each line has."""
    offsets: Int[np.ndarray, "lines"]
    """Where in the text each line's first word starts."""

    def columns(self, lines: Int[np.ndarray, "n"], start: int, stop: int) -> np.ndarray:
        """Return some of the words of `lines` as a table, with NaN where a line is too short."""
        places = np.arange(start, stop)
        values = self.numbers.take(self.first[lines, None] + places, mode="clip")
        return np.where(places < self.counts[lines, None], values, np.nan)


def split_words(text: bytes) -> Words:
    text = text.removeprefix(codecs.BOM_UTF8) + b"\n"
    numbers, after_slash, first, offsets = _scan(np.frombuffer(text, np.uint8))
    return Words(text, numbers, after_slash, first, np.diff(first, append=len(numbers)), offsets)


def ranges(starts: Int[np.ndarray, "n"], lengths: Int[np.ndarray, "n"]) -> Int[np.ndarray, "m"]:
    """Return `range(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


@njit(cache=True, nogil=True)
def _scan(text: UInt8[np.ndarray, "bytes"]) -> tuple[np.ndarray, ...]:
    """Walk a text that ends with a line feed."""
    room = 0
    for at in range(1, len(text)):
        room += (text[at - 1] > _SPACE) & (text[at] <= _SPACE)
    numbers, after_slash = np.empty(room), np.zeros(room, np.int32)
    first, offsets = np.empty(room, np.int32), np.empty(room, np.int32)
    at = words = lines = 0
    starts_line, goes_on = True, False
    while at < len(text):
        byte = text[at]
        if byte <= _SPACE:
            starts_line |= _ends_line(byte) and not goes_on
        elif byte == _HASH:
            while not _ends_line(text[at + 1]):
                at += 1
        elif byte == _BACKSLASH and _ends_line(text[at + 1]):
            goes_on = True
        else:
            if starts_line:
                first[lines], offsets[lines] = words, at
                lines += 1
            starts_line = goes_on = False
            numbers[words], at = _number(text, at)
            if text[at] == _SLASH:
                second, at = _number(text, at + 1)
                after_slash[words] = second if abs(second) < 2e9 else 0
            elif text[at] > _SPACE and text[at] != _HASH:
                numbers[words] = np.nan
            words += 1
            while text[at] > _SPACE and text[at] != _HASH:
                at += 1
            continue
        at += 1
    return numbers[:words], after_slash[:words], first[:lines], offsets[:lines]


@njit(cache=True, inline="always")
def _ends_line(byte: int) -> bool:
    return byte == 10 or byte == 13


@njit(cache=True, inline="always")
def _number(text: UInt8[np.ndarray, "bytes"], at: int) -> tuple[float, int]:
    """Return the number that starts here, or NaN, and where it ends."""
    sign, at = _sign(text, at)
    value, digits, at = _digits(text, at, 0.0)
    decimals, exponent = 0, 0.0
    if text[at] == _POINT:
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
