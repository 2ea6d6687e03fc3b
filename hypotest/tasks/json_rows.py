"""Reads prompts from JSON Lines, a JSON list, and auto-circuit's prompt files."""

import re
from collections.abc import Iterator
from typing import Any

from hypotest.errors import InputError, located
from hypotest.hypothesis.sites import split_position
from hypotest.input_files import json_values
from hypotest.tasks.columns import column_names, row_of
from hypotest.tasks.rows import Row, token_index


def json_rows(text: str, file: str) -> Iterator[tuple[str, Row]]:
    """Each row with its place: a line in JSON Lines, and else a count from 1."""
    positions: Row = {}
    with located(file):
        values = list(json_values(text))
        match values:
            case [(_, list(listed))]:
                entries = [(f"row {number}", entry) for number, entry in enumerate(listed, 1)]
            case [(_, {"prompts": list(listed)} as document)]:
                entries = [(f"prompt {number}", entry) for number, entry in enumerate(listed, 1)]
                with located("word_idxs"):
                    positions = _positions(document.get("word_idxs") or {})
            case _:
                entries = [(f"line {line}", entry) for line, entry in values]
    for where, entry in entries:
        with located(place := f"{file}, {where}"):
            row = _row(entry)
        if any(row.values()):
            yield place, row | {column: index for column, index in positions.items() if column not in row}


def _row(entry: Any) -> Row:
    if not isinstance(entry, dict):
        raise InputError(f"a row is an object with clean, corrupt, answer and foil, not {entry!r:.80}.")
    row = row_of(zip(column_names(entry), entry.values(), strict=True))
    if isinstance(row.get("clean"), list | dict):
        raise InputError(
            "clean must be the text of one prompt. Token ids are not read, and a table saved by column must be saved "
            'by row (in pandas, orient="records").'
        )
    return row


def _positions(word_idxs: Any) -> Row:
    """auto-circuit counts tokens as hypotest does, without BOS. Its `end` is END, and `S1+1` follows from S1."""
    if not isinstance(word_idxs, dict):
        raise InputError(f'it must map names to token indices, as in {{"S2": 10}}, not {word_idxs!r:.80}.')
    indices: dict[str, int] = {}
    for key, value in word_idxs.items():
        name, offset = split_position(re.sub(r"(?![+-]\d+$)\W|^(?=\d)", "_", key))  # Its names can be like ",_B".
        index = token_index(key, value)
        if indices.setdefault(name, index - offset) != index - offset:
            raise InputError(f"{key} is {index}, but another entry puts {name} at {indices[name]}.")
    return {f"@{name}": index for name, index in indices.items() if name != "END"}
