"""A task: rows of prompts, with their answers, named positions and variables."""

import copy
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from hypotest.core.errors import InputError, choose, located
from hypotest.data.columns import Columns, no_column
from hypotest.data.exploration import is_exploration
from hypotest.data.files import file_rows
from hypotest.data.given_rows import given_rows, numbered
from hypotest.data.prompts import Prompt, as_chat
from hypotest.data.rows import Row, Unchecked, check_alike, checked_row, checked_rows, prompt_columns
from hypotest.data.sentences import GOOD
from hypotest.data.templates import Slots, template_drawer

GENERATED_ROWS = 128  # what `rows` holds for a generator that was given no size
MAX_REPEATS = 2000  # a generator that repeats itself this often in a row has no more rows


@dataclass
class _Supply:
    """The distinct rows that a generator has given so far."""

    draw: Callable[[random.Random], Mapping[str, Any]]
    rng: random.Random
    rows: dict[tuple[Prompt, Prompt | None], Row]
    repeats: int = 0

    def take(self, count: int) -> list[Row]:
        while len(self.rows) < count and self.repeats < MAX_REPEATS:
            with located(f"generated row {len(self.rows) + 1}"):
                row = checked_row(self.draw(self.rng))
            pair = row["clean"], row.get("corrupt")
            self.repeats = self.repeats + 1 if pair in self.rows else 0
            self.rows.setdefault(pair, row)
        check_alike(numbered(self.rows.values(), "generated"))
        return list(self.rows.values())[:count]


class Task:
    """Rows of `clean` and, where something reads them, `corrupt`, `answer` and `foil`: dicts, a DataFrame or a Dataset.

    A prompt is a text, a list of chat messages or a list of token ids. An answer or foil may be a list, and is given as
    token ids in `answer_id` or `foil_id`. A column `@NAME` is a position, `corrupt:NAME` is a further corruption,
    `cluster` names rows that are not independent, and any other column is a variable.

    `columns` maps these names to the rows' own. `join` goes between a prompt and its answer: a space for the next word,
    "" to continue one. `metric` is the default for hypotheses on this task. `places` says where each row came from, for
    error messages.
    """

    def __init__(
        self,
        rows: Any,
        bos: bool = True,
        *,
        columns: Mapping[str, str | None] | None = None,
        join: str = " ",
        metric: Any = None,
        name: str = "prompts",
        places: Sequence[str] = (),
    ) -> None:
        chosen = Columns(columns)
        unchecked = rows if isinstance(rows, Unchecked) else given_rows(rows, name, places, chosen)
        if not (placed := checked_rows(unchecked)):
            raise InputError(f"{name}: the task has no rows.")
        self.rows: list[Row] = [row for _, row in placed]
        self.bos, self.join, self.name, self.columns = bos, join, name, chosen.chosen
        self.metric = metric or self._implied_metric()
        self.without_contrast = len(unchecked.entries) - len(placed)  # minimal pairs of one sentence twice
        self.corruption: str | None = None
        self._places = [place for place, _ in placed]
        self._supply: _Supply | None = None

    def _implied_metric(self) -> str | None:
        """A metric for rows that are meant to lack answers or foils. For others the lack is an error, as of a typo."""
        if "answer" in self.columns and not self.has_answer:
            return "negative_kl"
        meant = "foil" in self.columns or GOOD in self.rows[0]
        return "log_probability" if meant and not any("foil" in row for row in self.rows) else None

    @classmethod
    def from_file(
        cls,
        path: str | PathLike[str],
        bos: bool = True,
        *,
        columns: Mapping[str, str | None] | None = None,
        join: str = " ",
        metric: Any = None,
    ) -> "Task":
        """Read CSV, TSV, JSON Lines, JSON, Parquet, xlsx or an auto-circuit prompt file."""
        rows, auto_circuit = file_rows(file := Path(path), Columns(columns))
        if auto_circuit and join == " ":
            join = ""  # Its answers are tokens as they are typed: " Anna" is a word, and "45" continues one.
        return cls(rows, bos, columns=columns, join=join, metric=metric, name=file.name)

    @classmethod
    def from_texts(cls, texts: Sequence[Any], bos: bool = True) -> "Task":
        """Clean prompts alone, to read activations on or to run with the metric negative_kl."""
        if isinstance(texts, str):
            raise InputError("texts is a list of texts, not a single text.")
        return cls([{"clean": text} for text in texts], bos, metric="negative_kl", name="texts")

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
        corrupt: Slots | None = None,
        answer: str | Sequence[str] | None = None,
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
        return self._places[index] if index < len(self._places) else f"{self.name}, row {index + 1}"

    @property
    def has_corrupt(self) -> bool:
        """Whether the rows have corrupt prompts. Without them the gap is 1, and effects are in the metric's units."""
        return "corrupt" in self.rows[0]

    @property
    def has_answer(self) -> bool:
        return "answer" in self.rows[0]

    def require(self, column: str, reader: str, otherwise: str = "") -> None:
        """Raise unless the rows have this column, which the `reader` needs. `otherwise` says what to do without it."""
        if column not in self.rows[0]:
            wanted = "a corrupt prompt" if column == "corrupt" else f"an {column}"
            raise InputError(
                f"{reader} needs {wanted}, and in {self.name} {no_column(column, self.rows[0])} {otherwise}".strip()
            )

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

    def as_chat(self, system: str | None = None) -> "Task":
        """The task's rows so far, with each text prompt as a user's message, after the `system` prompt if any."""
        if self.positions:
            raise InputError(f"{self.name} has positions, which a chat would move. Give its prompts as chat messages.")
        if not isinstance(system, str | None):
            raise InputError(f"system is the text of a system prompt, not {system!r:.60}.")
        task = self.take(len(self))
        task.rows = [row | {name: as_chat(row[name], system) for name in prompt_columns(row)} for row in self.rows]
        return task

    def with_corruption(self, name: str) -> "Task":
        """The same task with the column `corrupt:NAME` as its corruption."""
        choose("corruption", name, self.corruptions)
        task = copy.copy(self)
        task.corruption, task.rows = name, [_swapped(row, name) for row in self.rows]
        return task


def _swapped(row: Row, corruption: str | None) -> Row:
    return row if corruption is None else {**row, "corrupt": row[f"corrupt:{corruption}"]}
