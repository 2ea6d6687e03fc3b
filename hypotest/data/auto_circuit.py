"""The positions of an auto-circuit prompt file, and what the file says of its prompts' length.

Some files count BOS in their `word_idxs`, and some do not. Where only the tokens can tell, `bos_counted` does.
"""

import re
from collections.abc import Mapping
from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.core.sites import split_position
from hypotest.data.positions import token_index
from hypotest.data.rows import Row

LENGTH = "auto-circuit:length"  # the column for the number of tokens, without BOS
END = "auto-circuit:end"  # the column for the file's `end`, if the positions may yet count BOS
_BOS_LABEL = re.compile(r"\W*(bos|endoftext|begin_of_text)\W*|<s>", re.IGNORECASE)


def shared_columns(document: Mapping[str, Any]) -> Row:
    """The columns that `word_idxs` and `seq_labels` give to every row."""
    with located("word_idxs"):
        indices = _indices(document.get("word_idxs") or {})
    labels = document.get("seq_labels") or []
    if not isinstance(labels, list):
        raise InputError(f"seq_labels must be a list with a label for each token, not {labels!r:.80}.")
    end = indices.pop("END", None)
    bos_label = bool(labels and _BOS_LABEL.fullmatch(str(labels[0])))
    bos = bos_label or indices.get("starts") == 1  # `starts` is a prompt's first token.
    if bos and (first := [name for name, index in indices.items() if index < 1]):
        raise InputError(f"word_idxs count BOS, and put {first[0]} on it. Remove {first[0]}, and use the position BOS.")
    columns: Row = {f"@{name}": index - bos for name, index in indices.items()}
    if labels:
        columns[LENGTH] = len(labels) - bos_label
    if end is not None and not bos:
        columns[END] = end
    elif end is not None and columns.setdefault(LENGTH, end) != end:
        raise InputError(f"word_idxs put the end at {end}, but there are {len(labels)} seq_labels.")
    return columns


def bos_counted(row: Row, tokens: int, expected: bool | None) -> bool:
    """Whether the positions count BOS, in a row whose prompt has this many tokens. All rows of a file must agree."""
    if row.get(LENGTH, tokens) != tokens:
        stated = f"the file's word_idxs or seq_labels are for {row[LENGTH]}"
    elif END not in row:
        return False
    else:
        at_zero = any(column.startswith("@") and index == 0 for column, index in row.items())
        bos = row[END] == tokens and not at_zero
        if row[END] == tokens - 1 + bos and expected in (None, bos):
            return bos
        stated = f"the file's word_idxs put the end at {row[END]}"
    raise InputError(
        f"the prompt has {tokens} tokens, but {stated}. It was probably made with another tokenizer, so its positions "
        "would be wrong here. Name the model that it was made for (model=, --model), or remove word_idxs and "
        "seq_labels."
    )


def _indices(word_idxs: Any) -> dict[str, int]:
    """Each name's index. `end` is END, and `S1+1` follows from S1."""
    if not isinstance(word_idxs, dict):
        raise InputError(f'it must map names to token indices, as in {{"S2": 10}}, not {word_idxs!r:.80}.')
    indices: dict[str, int] = {}
    for key, value in word_idxs.items():
        name, offset = split_position(re.sub(r"(?![+-]\d+$)\W|^(?=\d)", "_", key))  # Its names can be like ",_B".
        index = token_index(key, value)
        if indices.setdefault(name, index - offset) != index - offset:
            raise InputError(f"{key} is {index}, but another entry puts {name} at {indices[name]}.")
    return indices
