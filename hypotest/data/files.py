"""Reads a prompt file as a task."""

from os import PathLike
from pathlib import Path
from typing import Any

from hypotest.core.errors import InputError
from hypotest.core.input_files import read_text, reading
from hypotest.data.json_rows import json_rows
from hypotest.data.tables import table_rows
from hypotest.data.task import Task

MAX_MEGABYTES = 50
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_task(path: str | PathLike[str], bos: bool = True, join: str = " ", metric: Any = None) -> Task:
    """Read JSON, JSON Lines or an auto-circuit prompt file by its extension, and any other file as CSV or TSV."""
    file = Path(path)
    with reading(file, MAX_MEGABYTES):
        text = read_text(file)
    if not text.strip():
        raise InputError(f"{file} is empty.")
    if file.suffix.lower() in JSON_SUFFIXES:
        placed, auto_circuit = json_rows(text, str(file))
        if auto_circuit and join == " ":
            join = ""  # Its answers are tokens as they are typed: " Anna" is a word, and "45" continues one.
    else:
        placed = list(table_rows(text, str(file)))
    places, rows = [place for place, _ in placed], [row for _, row in placed]
    return Task(rows, bos, join=join, metric=metric, name=file.name, places=places)
