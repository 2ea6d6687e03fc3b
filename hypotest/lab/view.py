"""The half of a lab that runs nothing: some rows of a task, in tokens, and where sites lie in them."""

import copy
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from hypotest.backends.engine import Engine, engine_of
from hypotest.core.errors import InputError, unknown
from hypotest.core.sites import Site, SitesLike, parse_position, parse_sites
from hypotest.data.task import Task
from hypotest.lab.prompts import Prompts
from hypotest.models.source import ModelSource

T = TypeVar("T")
RowsLike = Iterable[int] | None
Position = str | int | Sequence[str | int]


class View:
    def __init__(self, model: ModelSource, task: Task, seed: int, memory: float | None) -> None:
        self.model, self.architecture, self.task, self.seed, self.memory = model, model.architecture, task, seed, memory
        self._start(Prompts(task, model.tokenizer, self.architecture.context))

    def _start(self, prompts: Prompts) -> None:
        self.prompts = prompts
        self.rows = self._calibration = self._reserve = np.arange(len(prompts.encoded))
        self._remembered: dict[Hashable, Any] = {}  # shared by all views

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, rows: RowsLike) -> Self:
        """A view of these rows of the task."""
        if rows is None:
            return self
        view = copy.copy(self)
        view.rows = np.array(list(rows))
        if (
            not len(view)
            or view.rows.dtype.kind not in "iu"
            or view.rows.min() < 0
            or view.rows.max() >= len(self.prompts.encoded)
        ):
            raise InputError(
                f"rows is a list of row numbers from 0 to {len(self.prompts.encoded) - 1}, not {view.rows}."
            )
        return view

    def split(self, calibration: np.ndarray, reserve: np.ndarray) -> Self:
        """This view, with other rows to calibrate on, and to take means and donors from."""
        view = copy.copy(self)
        view._calibration, view._reserve = calibration, reserve
        return view

    def followed_by(self, tokens: Mapping[int, tuple[int, ...]] | None) -> Self:
        """This view with these tokens after some rows' prompts, in place of their answers; or with none after any."""
        view = copy.copy(self)
        view.prompts = self.prompts.unanswered if tokens is None else self.prompts.followed_by(tokens)
        return view

    @property
    def calibration(self) -> Self:
        """The rows on which to fit and choose things. A verdict never tests on them."""
        return self.select(self._calibration)

    @property
    def reserve(self) -> Self:
        """The rows that supply means and donors, which include the calibration rows."""
        return self.select(self._reserve)

    def random(self, *labels: object) -> np.random.Generator:
        """A generator that depends on the seed and on the labels' text, and on nothing else."""
        return np.random.default_rng([self.seed, *(zlib.crc32(str(label).encode()) for label in labels)])

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, computed once for this key and these rows, so that checks can share a fit or a baseline."""
        if (full := (key, self.rows.tobytes(), self._reserve.tobytes())) not in self._remembered:
            self._remembered[full] = make()
        return self._remembered[full]

    def tokens(self, row: int = 0, on: str = "clean") -> list[str]:
        """One prompt's tokens, with the BOS."""
        return self.prompts.decode(self.prompts.encoded[row].prompts[on])

    def shapes(self, on: str = "clean") -> list[tuple[object, ...]]:
        """For each prompt, a value that is equal where prompts line up: in length, answers' length and positions."""
        self.prompts.check_column(on)
        return [self.prompts.encoded[row].shape(on) for row in self.rows]

    def layouts(self, sites: SitesLike) -> list[tuple[object, ...]]:
        """For each prompt, a value that is equal where prompts can exchange their values at these sites.

        It is empty if each site is one token, since such values move between prompts of any shape.
        """
        positions = [at for at in dict.fromkeys(site.at for site in parse_sites(sites)) if not self.prompts.single(at)]
        return [
            (shape, *(tuple(self.prompts.indices(row, at)) for at in positions if at)) if positions else ()
            for row, shape in zip(self.rows.tolist(), self.shapes(), strict=True)
        ]

    @property
    def single_token_answers(self) -> bool:
        return not any(row.branches for row in self.prompts.encoded)

    def distinct(self) -> Self:
        """This view without rows that repeat an earlier one's prompts, answers and foils."""
        first: dict[object, int] = {}
        for row in self.rows.tolist():
            found = self.prompts.encoded[row]
            first.setdefault((found.prompts["clean"], found.prompts["corrupt"], found.answers, found.foils), row)
        return self.select(first.values())

    def mask(self, position: Position | None = None, on: str = "clean") -> np.ndarray:
        """[prompts, tokens]: true at the position's tokens, laid out as `read` gives them. None is every token."""
        parsed = None if position is None else parse_position(position)
        return self.prompts.where(tuple(self.rows.tolist()), parsed, on).copy()

    def positions(self, position: Position, on: str = "clean") -> np.ndarray:
        """[prompts]: the index of the position's token in each, counting the BOS."""
        if ((mask := self.mask(position, on)).sum(axis=1) != 1).any():
            raise InputError(f"{position} is not one token in every prompt. lab.mask({position!r}) marks all of them.")
        return mask.argmax(axis=1)

    def check(self, sites: Sequence[Site]) -> None:
        """Raise unless the model has these sites. No weights are loaded."""
        for site in sites:
            self.architecture.check(site)
            if site.path and site.path not in self.model.module_paths:
                raise unknown("module", site.path, _beside(site.path, self.model.module_paths))

    @property
    def engine(self) -> Engine:
        engine = engine_of(self.model)
        engine.set_memory(self.memory)
        return engine


def _beside(path: str, paths: list[str]) -> list[str]:
    """The modules inside the longest part of the path that exists."""
    while path and (path not in paths or not any(other.startswith(f"{path}.") for other in paths)):
        path = path.rpartition(".")[0]
    return [other for other in paths if other.rpartition(".")[0] == path]
