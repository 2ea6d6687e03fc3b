"""Reads and writes records. Writes are atomic."""

import json
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from hypotest.core.errors import InputError
from hypotest.core.record import Format, Record, Result
from hypotest.core.wording import listed

PACKAGES = ("hypotest-circuits", "torch", "transformers", "nnsight", "numpy", "scipy", "sae-lens")


def home() -> Path:
    """The folder for records and stored checks."""
    return Path(os.environ.get("HYPOTEST_DIR", ".hypotest"))


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write to a file beside `path`, then rename it."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


@cache
def versions() -> dict[str, str]:
    """The installed versions of the packages that the numbers depend on."""
    return {name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}


def json_data(value: Any) -> Any:
    """The value as JSON data for a record. What JSON cannot hold is named by its type."""
    return to_jsonable_python(value, fallback=lambda item: getattr(item, "__name__", type(item).__name__))


def record_of(results: list[Result], missing: Iterable[str] = ()) -> Record:
    return Record(hypotheses=results, missing=list(missing), versions=versions())


def new_record_path() -> Path:
    """A path that no other run has, and that sorts by time."""
    return home() / "records" / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}.json"


def save_record(record: Record, path: Path) -> None:
    write_atomically(path, record.model_dump_json())


def read_record(path: str | os.PathLike[str]) -> Record:
    """Open a saved record."""
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not a record: it is not JSON ({error}).") from error
    if not isinstance(data, dict) or "format" not in data:
        raise InputError(f"{path} is not a record: it has no 'format'. Runs save theirs in {home() / 'records'}.")
    if data["format"] not in get_args(Format):
        known = listed(map(str, get_args(Format)))
        raise InputError(f"{path} has format {data['format']!r}, and this hypotest reads {known}. Upgrade hypotest.")
    try:
        return Record.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
