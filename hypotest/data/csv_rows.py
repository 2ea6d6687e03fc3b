"""Reads prompts from CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress

from hypotest.core.errors import InputError
from hypotest.data.columns import Columns
from hypotest.data.rows import Unchecked
from hypotest.data.tables import HEADER_LINES, header_rank, table_rows

DELIMITERS = ",\t;|"


def csv_rows(text: str, file: str, columns: Columns) -> Unchecked:
    lines = io.StringIO(text).readlines()
    candidates = _split_every_way(lines[:HEADER_LINES])
    start, delimiter, header = max(candidates, key=lambda line: header_rank(line[2], columns), default=(0, ",", []))
    cure = f"Put double quotes around a cell that holds {delimiter!r}."
    return table_rows(f"{file}, line {start + 1}", header, _body(lines, start, delimiter, header, file), columns, cure)


def _split_every_way(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's index, with each delimiter and the cells that it gives."""
    for index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                yield index, delimiter, next(csv.reader([line], delimiter=delimiter))


def _body(
    lines: list[str], start: int, delimiter: str, header: list[str], file: str
) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each row under the header."""
    # Under the header "clean, corrupt, answer", the space after a comma is layout, and no part of a prompt.
    indented = [name.startswith(" ") for index, name in enumerate(header) if name.strip() or not index]
    spaced = len(indented) > 1 and not indented[0] and all(indented[1:])
    # So are the spaces after a word, in a column whose header is padded with them.
    padded = {index for index, name in enumerate(header) if name.endswith(" ")}
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=spaced, strict=True)
    while True:
        place = f"{file}, line {start + reader.line_num + 2}"
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            raise InputError(
                f"{place}: the row cannot be read ({error}). A cell that starts with a double quote must end with "
                'one, and each one inside it is doubled: """Hi,"" she said".'
            ) from error
        yield place, [re.sub(r"(?<=\S) +\Z", "", cell) if index in padded else cell for index, cell in enumerate(cells)]
