"""Reads a list that was saved as text: by JSON, Python, NumPy, pandas or torch."""

import ast
import json
import re
import warnings
from contextlib import suppress

from hypotest.core.errors import InputError

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_WHOLE = r"-?\d+"
_ITEM = re.compile(rf"(?:np\.(?:str_|u?int\d+)\()({_QUOTED}|{_WHOLE})\)|({_QUOTED}|{_WHOLE})")
_CALL = re.compile(r"(?:np\.|torch\.)?(?:array|tensor|list)\((\[.*\])(?:,\s*\w+=.*)?\)", re.DOTALL)
_PANDAS_ARRAY = re.compile(r"<\w+Array>\s*(\[.*\])\s*Length: .*", re.DOTALL)
# Square brackets before a quote, around a comma or around numbers. Or quoted texts or numbers as a tuple or a set.
_LIKE_A_LIST = re.compile(
    r"""\[[\[\s]*(?:["'\u2018\u201c]|np\.|\d+\s*,).*|\[.*,.*\]|\[\s*\]|\[[\[\s]*-?\d[-+.e\d\s\[\]]*\]"""
    rf"|(?:\(|c\()\s*(?:{_ITEM.pattern})\s*,.*\)|\{{\s*(?:{_ITEM.pattern})\s*(?:,.*)?\}}",
    re.DOTALL,
)


def listed_answers(cell: str) -> list[str] | None:
    """The items of a cell that is written as a list, and None for text. What is like a list but is none is an error."""
    text = cell.strip()
    if wrapped := _CALL.fullmatch(text) or _PANDAS_ARRAY.fullmatch(text):
        text = wrapped[1]
    if not _LIKE_A_LIST.fullmatch(text):
        return None
    gaps = _ITEM.sub("x", inside := text[1:-1]).strip()
    if "..." in gaps and "x" in gaps:
        raise InputError(
            f"the list {cell!r:.80} was cut short with '...' when it was saved. Save the rows as JSON Lines instead."
        )
    if text[0] + text[-1] in ("[]", "()", "{}") and re.fullmatch(r"|x(\s+x)*|x(\s*,\s*x)*\s*,?", gaps):
        items = [called or bare for called, bare in _ITEM.findall(inside)]
        with suppress(ValueError, SyntaxError):
            if len(items) == gaps.count("x"):
                return [_unquoted(item) for item in items]
    raise InputError(
        f'{cell!r:.80} is like a list, but not one of quoted texts or whole numbers. Write ["Anna", "Tom"] for '
        f"several answers, and {json.dumps([cell], ensure_ascii=False):.90} for this very text."
    )


def listed_messages(cell: str) -> list[dict] | None:
    """The dicts of a cell that is written as a list of them, and None for anything else."""
    with_commas = re.sub(rf"({_QUOTED})|\}}\s*\{{", lambda found: found[1] or "}, {", cell)  # NumPy writes none.
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings(action="error"):
            items = parse(with_commas)
            return items if all(isinstance(item, dict) for item in items) else None
    return None


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item
    with suppress(ValueError):
        return json.loads(item)
    with warnings.catch_warnings(action="error"):  # An unknown escape becomes a SyntaxError.
        return ast.literal_eval(item)
