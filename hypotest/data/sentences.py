"""Makes a row of a minimal pair: a grammatical sentence and an ungrammatical one, as in BLiMP."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from hypotest.core.errors import InputError

GOOD, BAD = SENTENCES = "sentence_good", "sentence_bad"
# BLiMP's own columns for the word at which a pair is judged: after one prefix, or after two.
_ANNOTATIONS = (
    {"clean": "one_prefix_prefix", "answer": "one_prefix_word_good", "foil": "one_prefix_word_bad"},
    {"clean": "two_prefix_prefix_good", "corrupt": "two_prefix_prefix_bad", "answer": "two_prefix_word"},
)
_WHOLE_SENTENCES = "simple_LM_method"  # BLiMP's column for pairs that can be judged whole
_WORD = re.compile(r"\s*(?:\w+(?:['\u2019-]\w+)*|\S)")  # or a punctuation mark, with the space before it


def is_minimal_pair(row: Mapping[str, Any]) -> bool:
    return "clean" not in row and any(column in row for column in SENTENCES)


def has_no_contrast(row: Mapping[str, Any]) -> bool:
    """Whether the row is one sentence twice, as a few of BLiMP's are."""
    return is_minimal_pair(row) and isinstance(row.get(GOOD), str) and row[GOOD] == row.get(BAD)


def minimal_pair(row: Mapping[str, Any]) -> dict[str, str]:
    """The columns that the two sentences give: clean, answer, and either foil or corrupt."""
    for column in SENTENCES:
        if not isinstance(row.get(column), str) or not row[column].strip():
            raise InputError(f"{column} must be a sentence, not {row.get(column)!r:.80}.")
    for annotation in _ANNOTATIONS:
        if all(isinstance(row.get(source), str) for source in annotation.values()):
            return {column: row[source].strip() for column, source in annotation.items()}
    good, bad = (_WORD.findall(row[column].strip()) for column in SENTENCES)
    start = _shared(good, bad)
    if start == min(len(good), len(bad)):
        raise InputError(f"{row[GOOD]!r:.80} and {row[BAD]!r:.80} differ in no word that could be predicted.")
    # The shared end leaves each sentence at least one word of its own.
    end = _shared(good[:start:-1], bad[:start:-1])
    if not start:
        return _two_prefixes(good, bad, end)
    end = 0 if _WHOLE_SENTENCES in row else end
    answer, foil = ("".join(words[start : len(words) - end]) for words in (good, bad))
    return {"clean": "".join(good[:start]), "answer": answer, "foil": foil}


def _shared(good: list[str], bad: list[str]) -> int:
    """How many words the two start with alike."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(good, bad, strict=False))))


def _two_prefixes(good: list[str], bad: list[str], end: int) -> dict[str, str]:
    if not end:
        raise InputError("the two sentences share neither their start nor their end, so they are no minimal pair.")
    return {"clean": "".join(good[:-end]), "corrupt": "".join(bad[:-end]), "answer": "".join(good[-end:])}
