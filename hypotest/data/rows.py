"""What a task's rows must look like."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from hypotest.core.errors import InputError, located
from hypotest.core.wording import counted
from hypotest.data.answers import ID_COLUMNS, alternatives, checked_answer, checked_ids, word_of
from hypotest.data.columns import Row, is_prompt_column, no_column
from hypotest.data.positions import checked_position
from hypotest.data.prompts import checked_prompt
from hypotest.data.sentences import GOOD, has_no_contrast, is_minimal_pair, minimal_pair

T = TypeVar("T")
U = TypeVar("U")


class Unchecked(NamedTuple):
    """Rows as a reader found them: each one's place and cells. `read` turns the cells into a row."""

    entries: Sequence[tuple[str, Any]]
    read: Callable[[Any], Any]


def each_row(entries: Iterable[tuple[str, T]], function: Callable[[T], U]) -> list[U]:
    """The function of each row, given with its place. The error is the first bad row's, with a count of the others."""
    values, first, bad = [], None, 0
    for place, row in entries:
        try:
            with located(place):
                values.append(function(row))
        except InputError as error:
            first, bad = first or error, bad + 1
    if first is None:
        return values
    if bad > 1:
        more = f"{counted(bad - 1, 'more row')} {'is' if bad == 2 else 'are'} bad"
        first.args = (f"{first}\n{more}: {bad:,} of {bad + len(values):,} in all.",)
    raise first


def checked_rows(unchecked: Unchecked) -> list[tuple[str, Row]]:
    """Each row in its normal form, with its place. A minimal pair of one sentence twice is left out."""

    def checked(cells: Any) -> Row | None:
        given = unchecked.read(cells)
        return None if isinstance(given, Mapping) and has_no_contrast(given) else checked_row(given)

    rows = each_row(unchecked.entries, checked)
    placed = [(place, row) for (place, _), row in zip(unchecked.entries, rows, strict=True) if row]
    check_alike(placed)
    return placed


def check_alike(placed: Sequence[tuple[str, Row]]) -> None:
    """Either every row has a corrupt prompt or none has, since it sets the unit of effects. Likewise for answers."""
    having = {column: place for place, row in reversed(placed) for column in ("corrupt", "answer") if column in row}

    def check(row: Row) -> None:
        for column in sorted(having.keys() - row.keys(), reverse=True):
            hint = " Two sentences give one only if their first words differ." * (column == "corrupt" and GOOD in row)
            raise InputError(
                f"there is no {column!r} column, and {having[column]} has one. Give it in every row or in none.{hint}"
            )

    each_row(placed, check)


def prompt_columns(row: Mapping[str, Any]) -> list[str]:
    return list(filter(is_prompt_column, row))


def checked_row(given: Mapping[str, Any]) -> Row:
    """A copy of the row in its normal form."""
    if not isinstance(given, Mapping):
        raise InputError(f"a row is a dict with clean, corrupt, answer and foil, not {given!r}.")
    row = {str(column): value for column, value in given.items()}
    if is_minimal_pair(row):
        if clash := row.keys() & {"corrupt", *ID_COLUMNS, *ID_COLUMNS.values()}:
            raise InputError(f"two sentences give the prompt and its answers, so the row cannot have {min(clash)!r}.")
        row |= minimal_pair(row)
    if "clean" not in row:
        raise InputError(no_column("clean", row))
    _check_prompts(row)
    _check_answers(row)
    for column in row:
        if column.startswith("@"):
            row[column] = checked_position(column, row[column])
    return row


def _check_prompts(row: Row) -> None:
    row |= {column: checked_prompt(column, row[column]) for column in prompt_columns(row)}
    for column in (column for column in prompt_columns(row) if column != "clean"):
        if "corrupt" not in row:
            raise InputError(f"{column} is a further corruption, and {no_column('corrupt', row)}")
        if type(row[column]) is not type(row["clean"]):
            raise InputError(f"clean and {column} must be of one form: both texts, both chats or both token ids.")
        if str(row[column]).removesuffix(" ") == str(row["clean"]).removesuffix(" "):
            raise InputError(
                f"clean and {column} are the same prompt, {str(row[column])!r}, so there is nothing to patch."
            )


def _check_answers(row: Row) -> None:
    for column, as_ids in ID_COLUMNS.items():
        if column in row:
            row[column] = checked_answer(column, row[column])
        elif as_ids in row:
            row[column] = checked_ids(as_ids, row.pop(as_ids))
    if "foil" in row and "answer" not in row:
        raise InputError(f"the row has a foil, and {no_column('answer', row)}")
    answers, foils = ({word_of(str(item)) for item in alternatives(row.get(column))} for column in ID_COLUMNS)
    if answers & foils:
        raise InputError(f"{min(answers & foils)!r} is both the answer and the foil.")
