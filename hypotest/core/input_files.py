"""Opens the prompt and circuit files that users bring, and words what goes wrong."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hypotest.core.errors import InputError


@contextmanager
def reading(path: Path, megabytes: int) -> Iterator[None]:
    """Refuse a file past the size limit, and turn a failure to open or decode it inside into an InputError."""
    try:
        if (size := path.stat().st_size) > megabytes * 10**6:
            raise InputError(f"{path} has {size / 10**6:,.1f} MB, and the limit for such a file is {megabytes} MB.")
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 (in a spreadsheet, as 'CSV UTF-8')."
        ) from error


def read_text(path: Path) -> str:
    """The text, without a byte order mark, and with every line ending as a newline."""
    return path.read_text(encoding="utf-8-sig")


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line that it starts on: one for JSON, many for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while True:
        while end < len(text) and text[end].isspace():
            end += 1
        if end == len(text):
            return
        line, start = line + text.count("\n", start, end), end
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise InputError(f"the JSON that starts on line {line} is not valid ({error.msg}: {where}).") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"the JSON that starts on line {line} is not valid: {error}.") from error
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is there twice")
    return mapping
