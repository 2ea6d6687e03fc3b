"""Reads prompts from JSON Lines, a JSON list, and auto-circuit's prompt files."""

from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.core.input_files import json_values
from hypotest.data.auto_circuit import shared_columns
from hypotest.data.columns import column_names, row_of
from hypotest.data.rows import Row


def json_rows(text: str, file: str) -> tuple[list[tuple[str, Row]], bool]:
    """Each row with its place (a line in JSON Lines, and else a count from 1), and whether this is auto-circuit's."""
    shared: Row = {}
    auto_circuit = False
    with located(file):
        values = list(json_values(text))
        match values:
            case [(_, list(listed))]:
                entries = [(f"row {number}", entry) for number, entry in enumerate(listed, 1)]
            case [(_, {"prompts": list(listed)} as document)]:
                entries = [(f"prompt {number}", entry) for number, entry in enumerate(listed, 1)]
                shared, auto_circuit = shared_columns(document), True
            case _:
                entries = [(f"line {line}", entry) for line, entry in values]
    placed = []
    for where, entry in entries:
        with located(place := f"{file}, {where}"):
            row = _row(entry)
            if auto_circuit:
                _refuse_token_ids(row)
        if any(row.values()):
            placed.append((place, row | {column: value for column, value in shared.items() if column not in row}))
    return placed, auto_circuit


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


def _refuse_token_ids(row: Row) -> None:
    for answers in (row.get("answer"), row.get("foil")):
        if isinstance(answers, list) and any(isinstance(answer, int) for answer in answers):
            raise InputError(
                f"in an auto-circuit file, answers such as {answers!r:.60} are token ids, which are not read. Give "
                "them as text."
            )
