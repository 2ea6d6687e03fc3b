"""Reads prompts from CSV and TSV, as people type them and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.data.columns import column_name, column_names, row_of
from hypotest.data.lists import listed_answers
from hypotest.data.rows import Row

DELIMITERS = ",\t;|"
HEADER_LINES = 50  # how far down the header may be
# Token ids, tokens or chat messages, as Python, NumPy or torch prints them.
_PRINTED_LIST = r"""\[(\[?\s*\d[\d\s,.]*\]?|\{?["'].*["']\}?)\]"""
_NOT_TEXT = re.compile(rf"{_PRINTED_LIST}|(tensor|array)\({_PRINTED_LIST}(,\s*\w+=.*)?\)", re.DOTALL)


def table_rows(text: str, file: str) -> Iterator[tuple[str, Row]]:
    """Each row with its place. Every cell stays text, but for a list of answers."""
    lines = io.StringIO(text).readlines()
    start, delimiter, headers = _header(lines[:HEADER_LINES], file)
    with located(f"{file}, line {start + 1}"):
        columns = column_names(headers)
    while not columns[-1]:
        columns.pop()
    # Under the header "clean, corrupt, answer", the space after a comma is layout, and no part of a prompt.
    spaced = not headers[0].startswith(" ") and all(header.startswith(" ") for header in headers[1 : len(columns)])
    # So are the spaces after a word, in a column whose header is padded with them.
    padded = [header.endswith(" ") for header in headers]
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=spaced, strict=True)
    while True:
        place = f"{file}, line {start + reader.line_num + 2}"
        with located(place):
            if (cells := _next_cells(reader)) is None:
                return
            if not any(cell.strip().strip("-:") for cell in cells):  # An empty row, or a rule.
                continue
            if _is_header(cells):
                _refuse_other_header(cells, columns)
                continue
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise InputError(
                    f"the row has {len(cells)} cells, and the header has {len(columns)}. "
                    f"Put double quotes around a cell that holds {delimiter!r}."
                )
            cells = [
                re.sub(r"(?<=\S) +\Z", "", cell) if pad else cell for cell, pad in zip(cells, padded, strict=False)
            ]
            row = row_of((column, _value(column, cell)) for column, cell in zip(columns, cells, strict=False))
        yield place, row


def _header(lines: list[str], file: str) -> tuple[int, str, list[str]]:
    """The index, delimiter and cells of the first line that names clean and corrupt. Lines above it are titles."""
    for index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                if _is_header(cells := next(csv.reader([line], delimiter=delimiter))):
                    return index, delimiter, cells
    first = next((line.strip() for line in lines if line.strip()), "")
    raise InputError(
        f"{file} has no header that names both 'clean' and 'corrupt', such as clean,corrupt,answer,foil (with commas, "
        f"tabs or semicolons), in its first {HEADER_LINES} lines. It starts {first!r:.100}."
    )


def _is_header(cells: list[str]) -> bool:
    return {"clean", "corrupt"} <= set(map(column_name, cells))


def _refuse_other_header(cells: list[str], columns: list[str]) -> None:
    """Files that were joined repeat their header, which is harmless only if it is the same."""
    if list(filter(None, map(column_name, cells))) != list(filter(None, columns)):
        raise InputError("this is a second header, with other columns than the first. Keep one table in a file.")


def _next_cells(reader: Iterator[list[str]]) -> list[str] | None:
    try:
        return next(reader, None)
    except csv.Error as error:
        raise InputError(
            f"the row cannot be read ({error}). A cell that starts with a double quote must end with one, "
            'and each one inside it is doubled: """Hi,"" she said".'
        ) from error


def _value(column: str, cell: str) -> Any:
    if column in ("answer", "foil"):
        with located(column):
            return cell if (answers := listed_answers(cell)) is None else answers
    if column.partition(":")[0] in ("clean", "corrupt") and _NOT_TEXT.fullmatch(cell.strip()):
        raise InputError(
            f"{column} must be the text of one prompt, and {cell!r:.60} is a list. Token ids and chat messages are not "
            "read. If this is the prompt's text, save the rows as JSON Lines."
        )
    return cell
