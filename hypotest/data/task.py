"""A task: rows of paired prompts, with their answers, named positions and variables."""

import copy
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from hypotest.core.errors import InputError, choose, located
from hypotest.data.exploration import is_exploration
from hypotest.data.rows import Row, checked_row
from hypotest.data.templates import Slots, template_drawer

GENERATED_ROWS = 128  # what `rows` holds for a generator that was given no size
MAX_REPEATS = 2000  # a generator that repeats itself this often in a row has no more rows


@dataclass
class _Supply:
    """The distinct rows that a generator has given so far."""

    draw: Callable[[random.Random], Mapping[str, Any]]
    rng: random.Random
    rows: dict[tuple[str, str], Row]
    repeats: int = 0

    def take(self, count: int) -> list[Row]:
        while len(self.rows) < count and self.repeats < MAX_REPEATS:
            with located(f"generated row {len(self.rows) + 1}"):
                row = checked_row(self.draw(self.rng))
            self.repeats = self.repeats + 1 if (row["clean"], row["corrupt"]) in self.rows else 0
            self.rows.setdefault((row["clean"], row["corrupt"]), row)
        return list(self.rows.values())[:count]


class Task:
    """Rows of `clean`, `corrupt`, `answer` and `foil`.

    A column `@NAME` is a token index (from 0, not counting BOS), `corrupt:NAME` is a further corruption, `cluster`
    names rows that are not independent, and any other column is a variable. An answer or foil may be a list. `join`
    goes between a prompt and its answer: a space for the next word, "" to continue one. `metric` is the default for
    hypotheses on this task. `places` says where each row came from, for error messages.
    """

    def __init__(
        self,
        rows: Iterable[Mapping[str, Any]],
        bos: bool = True,
        *,
        join: str = " ",
        metric: Any = None,
        name: str = "prompts",
        places: Sequence[str] = (),
    ) -> None:
        if isinstance(rows, str | PathLike | Mapping):
            raise InputError("Task takes a list of rows, each a dict. For a file, use Task.from_file(path).")
        self.bos, self.join, self.metric, self.name = bos, join, metric, name
        self.corruption: str | None = None
        self._places = places
        self._supply: _Supply | None = None
        self.rows: list[Row] = []
        for index, row in enumerate(rows):
            with located(self.place(index)):
                self.rows.append(checked_row(row))
        if not self.rows:
            raise InputError(f"{name}: the task has no rows.")

    @classmethod
    def from_file(cls, path: str | PathLike[str], bos: bool = True, *, join: str = " ", metric: Any = None) -> "Task":
        """Read CSV, TSV, JSON Lines, JSON or an auto-circuit prompt file."""
        from hypotest.data.files import read_task

        return read_task(path, bos=bos, join=join, metric=metric)

    @classmethod
    def from_texts(cls, texts: Sequence[str], bos: bool = True) -> "Task":
        """Plain texts as clean prompts, to read activations on. They have no corruption and no real answer."""
        if isinstance(texts, str):
            raise InputError("texts is a list of texts, not a single text.")
        task = cls([{"clean": text, "corrupt": f"{text}.", "answer": "."} for text in texts], bos, name="texts")
        task.rows = [{**row, "corrupt": row["clean"]} for row in task.rows]
        return task

    @classmethod
    def from_generator(
        cls, draw: Callable[[random.Random], Mapping[str, Any]], n: int | None = None, seed: int = 0, **options: Any
    ) -> "Task":
        """Rows from `draw(rng)`: `n` distinct ones, or by default as many as a verdict asks for."""
        supply = _Supply(draw, random.Random(seed), {})
        task = cls(supply.take(GENERATED_ROWS if n is None else n), **options)
        if n is not None and len(task) < n:
            raise InputError(f"{task.name}: asked for {n} rows, but only {len(task)} distinct ones can be made.")
        task._supply = supply if n is None else None
        return task

    @classmethod
    def from_templates(
        cls,
        templates: str | Sequence[str],
        slots: Slots,
        *,
        corrupt: Slots,
        answer: str | Sequence[str],
        foil: str | Sequence[str] | None = None,
        corruptions: Mapping[str, Slots] | None = None,
        n: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> "Task":
        """Fill a random template for each row. Each slot in it becomes a position (its last token) and a variable.

        A slot's value is a list to draw from, a list of dicts to draw several slots at once, or a format string such
        as "{S1}". No word is drawn twice for one row. `corrupt` gives the slots that change, in the same form.
        """
        draw = template_drawer(templates, slots, corrupt, corruptions or {}, answer, foil)
        return cls.from_generator(draw, n, seed, **options)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __repr__(self) -> str:
        return f"<Task {self.name!r}: {len(self)} rows>"

    def place(self, index: int) -> str:
        """Where a row came from."""
        return self._places[index] if self._places else f"{self.name}, row {index + 1}"

    @property
    def generated(self) -> bool:
        """Whether the task can supply more rows than it holds."""
        return self._supply is not None

    @property
    def corruptions(self) -> list[str]:
        """The names of the further corruptions that every row has."""
        return [column.removeprefix("corrupt:") for column in self._shared_columns() if column.startswith("corrupt:")]

    @property
    def positions(self) -> list[str]:
        """The position names that every row has."""
        return [column[1:] for column in self._shared_columns() if column.startswith("@")]

    @property
    def variables(self) -> list[str]:
        """The columns that `depends_on` may name."""
        return [column for column in self._shared_columns() if column.partition(":")[0] != "corrupt"]

    def _shared_columns(self) -> list[str]:
        return [column for column in self.rows[0] if all(column in row for row in self.rows)]

    def take(self, count: int) -> "Task":
        """A fixed task of the first `count` rows, or of all if there are fewer. A generator makes more as needed."""
        task = copy.copy(self)
        task._supply = None
        task.rows = self.rows[:count]
        if self._supply is not None:
            task.rows = [_swapped(row, self.corruption) for row in self._supply.take(count)]
        return task

    def select(self, rows: Iterable[int]) -> "Task":
        """A fixed task of the rows with these indices."""
        indices = list(rows)
        task = copy.copy(self)
        task._supply, task._places = None, [self.place(index) for index in indices]
        task.rows = [self.rows[index] for index in indices]
        return task

    def exploration(self, n: int | None = None) -> "Task":
        """The rows to explore on, which no verdict tests: the first `n`, or all of a file's or 128 of a generator's."""
        count = n or (GENERATED_ROWS if self.generated else len(self))
        task = self.take(8 * count + GENERATED_ROWS) if self.generated else self
        if not (rows := [index for index, row in enumerate(task) if is_exploration(row)]):
            raise InputError(
                f"{self.name} has no exploration rows, which are a quarter of all clean prompts or clusters. Add more."
            )
        return task.select(rows[:count])

    def with_corruption(self, name: str) -> "Task":
        """The same task with the column `corrupt:NAME` as its corruption."""
        choose("corruption", name, self.corruptions)
        task = copy.copy(self)
        task.corruption, task.rows = name, [_swapped(row, name) for row in self.rows]
        return task


def _swapped(row: Row, corruption: str | None) -> Row:
    return row if corruption is None else {**row, "corrupt": row[f"corrupt:{corruption}"]}
