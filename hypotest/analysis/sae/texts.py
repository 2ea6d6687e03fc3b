"""A lab on passages of a text file."""

from os import PathLike
from pathlib import Path
from typing import Any

from hypotest.core.errors import InputError
from hypotest.core.input_files import read_text, reading
from hypotest.data.task import Task
from hypotest.lab.lab import Lab

PASSAGE = 64  # tokens
LONGEST_TOKEN = 16  # characters, on average: no more of the text than that is tokenised


def text_lab(model: Any, path: str | PathLike[str], tokens: int = 16384, bos: bool = True, **options: Any) -> Lab:
    """The file's first `tokens` tokens, cut into passages. `options` are those of a lab."""
    with reading(path := Path(path), megabytes=200):
        text = read_text(path).strip()[: tokens * LONGEST_TOKEN]
    lab = Lab(model, Task.from_texts(["text"], bos), metric="negative_kl", **options)
    found = lab.model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    spans, size = found["offset_mapping"][:tokens], min(PASSAGE, lab.architecture.context // 2)
    passages = [text[spans[start][0] : spans[start + size - 1][1]] for start in range(0, len(spans) - size + 1, size)]
    if not (passages := [passage for passage in passages if passage.strip()]):
        raise InputError(f"{path} gives {len(spans)} tokens, fewer than one passage of {size}.")
    return lab.on_texts(passages)
