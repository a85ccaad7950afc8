"""Reading a CSV file as people and spreadsheets save it."""

import csv
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from shapehd.errors import ShapeHDError
from shapehd.files.text import decode_text

MAX_TABLE_BYTES = 1 << 28
_MAX_TITLE_LINES = 100


def read_rows(path: Path, *required: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells of each row that is not empty.

    The header is the first line that has one of each set of `required` names. Cells are keyed by
    `column_key` of their column's name.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ShapeHDError(f"{path} is past the limit of {MAX_TABLE_BYTES:,} bytes")
    lines = decode_text(path.read_bytes()).splitlines(keepends=True)
    try:
        top, delimiter, names = _find_header(path, lines, required)
        reader = csv.reader(lines[top + 1 :], delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            number, cells = top + 1 + reader.line_num, [cell.strip() for cell in row]
            if any(cells[len(names) :]):
                raise ShapeHDError(
                    f"{path}, line {number} has more cells than the header: "
                    f"put quotes around a cell that holds {delimiter!r}"
                )
            if any(cells) and list(map(column_key, cells)) != names:
                padded = cells + [""] * len(names)
                yield number, {name: padded[at] for at, name in enumerate(names) if name}
    except csv.Error as error:
        raise ShapeHDError(f"{path} is no CSV file: {error}") from error


def column_key(name: str) -> str:
    """Return a column's name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def _find_header(
    path: Path, lines: list[str], required: tuple[Collection[str], ...]
) -> tuple[int, str, list[str]]:
    for top, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in ",;\t|":
            names = list(map(column_key, next(csv.reader([line], delimiter=delimiter), [])))
            if all(set(map(column_key, choices)) & set(names) for choices in required):
                return top, delimiter, names
    wanted = " and ".join(" or ".join(f"`{name}`" for name in choices) for choices in required)
    raise ShapeHDError(f"{path} has no header with the columns {wanted}")
