"""Chooses the reader of a prompt file."""

from pathlib import Path

from hypotest.core.errors import InputError
from hypotest.core.input_files import read_text, reading
from hypotest.data.binary_rows import parquet_rows, xlsx_rows
from hypotest.data.columns import Columns
from hypotest.data.csv_rows import csv_rows
from hypotest.data.json_rows import json_rows
from hypotest.data.rows import Unchecked

MAX_MEGABYTES = 50
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
BINARY_READERS = {".parquet": parquet_rows, ".xlsx": xlsx_rows}


def file_rows(file: Path, columns: Columns) -> tuple[Unchecked, bool]:
    """The rows, and whether the file is auto-circuit's. A file with no known extension is read as CSV or TSV."""
    with reading(file, MAX_MEGABYTES):
        if reader := BINARY_READERS.get(file.suffix.lower()):
            return reader(file, columns), False
        text = read_text(file)
    if not text.strip():
        raise InputError(f"{file} is empty.")
    if file.suffix.lower() in JSON_SUFFIXES:
        return json_rows(text, str(file), columns)
    return csv_rows(text, str(file), columns), False
