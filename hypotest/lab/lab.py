"""A model and a task, ready to be run under edits."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.backends.program import onwards
from hypotest.core.edits import Edits, flattened
from hypotest.core.errors import InputError, choose
from hypotest.core.registry import registry_of
from hypotest.core.sites import Site, SitesLike, parse_site, parse_sites
from hypotest.data.task import Task
from hypotest.lab import passes
from hypotest.lab.answer_spacing import check_spelling
from hypotest.lab.metrics import Metric, metrics_of
from hypotest.lab.prompt_batch import PromptBatch, point_of
from hypotest.lab.prompts import Prompts
from hypotest.models.family import families_of
from hypotest.models.source import open_model

if TYPE_CHECKING:
    from hypotest.backends.engine import Engine

CHUNK_ROWS = 32
T = TypeVar("T")
RowsLike = Iterable[int] | None


class Lab:
    """Runs the model on a task's prompts. Weights load at the first run.

    A lab is a view of some rows, at first all of them. Row numbers are always the task's own, from 0. `memory` is the
    budget for activations, in GB.
    """

    def __init__(
        self,
        model: Any,
        task: Task,
        *,
        metric: Any = None,
        tokenizer: Any = None,
        device: str | None = None,
        memory: float | None = None,
        seed: int = 0,
        plugins: Any = (),
    ) -> None:
        if not isinstance(task, Task):
            raise InputError(f"task must be an ht.Task, such as ht.Task(rows) or ht.tasks.ioi(), not {task!r:.60}.")
        if memory is not None and not memory > 0:
            raise InputError(f"memory is a number of GB above 0, not {memory!r}.")
        self._registry = registry_of(plugins)
        self.model = open_model(model, families_of(self._registry), tokenizer, device)
        self.architecture, self.task, self.seed, self.memory = self.model.architecture, task, seed, memory
        self.prompts = Prompts(task, self.model.tokenizer, self.architecture.context)
        self.metric = self._metric(metric or task.metric or "logit_difference")
        self.rows = self._calibration = self._reserve = np.arange(len(task))
        self._unchecked = [True]  # this and what is remembered are shared by all views
        self._remembered: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def _metric(self, metric: Any) -> Metric:
        if callable(metric):
            metric = Metric(getattr(metric, "__name__", "custom"), metric)
        elif not isinstance(metric, Metric):
            choose("metric", metric, metrics := metrics_of(self._registry))
            metric = metrics[metric]
        for index, row in enumerate(self.prompts.encoded if metric.needs_foil else ()):
            if not row.foils:
                raise InputError(
                    f"{self.task.place(index)}: there is no foil, which {metric.name} needs. Add one, or use the "
                    "metric log_probability or negative_kl."
                )
        return metric

    def select(self, rows: RowsLike) -> Lab:
        """A view of these rows of the task."""
        if rows is None:
            return self
        view = copy.copy(self)
        view.rows = np.array(list(rows))
        if (
            not len(view)
            or view.rows.dtype.kind not in "iu"
            or view.rows.min() < 0
            or view.rows.max() >= len(self.task)
        ):
            raise InputError(f"rows is a list of row numbers from 0 to {len(self.task) - 1}, not {view.rows}.")
        return view

    def split(self, calibration: np.ndarray, reserve: np.ndarray) -> Lab:
        """This view, with other rows to calibrate on, and to take means and donors from."""
        view = copy.copy(self)
        view._calibration, view._reserve = calibration, reserve
        return view

    @property
    def calibration(self) -> Lab:
        """The rows on which to fit and choose things. A verdict never tests on them."""
        return self.select(self._calibration)

    @property
    def reserve(self) -> Lab:
        """The rows that supply means and donors, which include the calibration rows."""
        return self.select(self._reserve)

    def on_texts(self, texts: Sequence[str]) -> Lab:
        """A lab of the same model on plain texts, to read activations or to run with the metric negative_kl."""
        task = Task.from_texts(texts, bos=self.task.bos)
        lab = Lab(self.model, task, metric="negative_kl", memory=self.memory, seed=self.seed, plugins=self._registry)
        lab._unchecked.clear()
        return lab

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

    def shapes(self) -> list[tuple[object, ...]]:
        """For each prompt, a value that is equal where prompts line up: in length, answers' length and positions."""
        return [self.prompts.encoded[row].shape for row in self.rows]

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

    @property
    def engine(self) -> Engine:
        self.model.engine.set_memory(self.memory)
        return self.model.engine

    def batches(self, on: str = "clean") -> Iterator[PromptBatch]:
        """The rows, in chunks that fit the memory budget."""
        lengths = [sum(self.prompts.encoded[row].extent) for row in self.rows]
        start, budget = 0, self.engine.chunk_tokens
        while start < len(self):
            longest = np.maximum.accumulate(lengths[start : start + CHUNK_ROWS])
            size = max(1, int((longest * np.arange(1, len(longest) + 1) <= budget).sum()))
            batch = PromptBatch(self, self.rows, slice(start, start + size), on)
            if self._unchecked:
                check_spelling(batch)
                self._unchecked.clear()
            yield batch
            start += size

    def chunks(self) -> Iterator[Lab]:
        """Views of as many rows as are run at once. Finishing one before the next reuses its unedited runs."""
        return (self.select(batch.rows) for batch in self.batches())

    def run(self, *edits: Edits, on: str = "clean", rows: RowsLike = None, metric: Any = None) -> np.ndarray:
        """The metric for each prompt, with all the edits applied."""
        return self.run_many([edits], on, rows, metric)[0]

    def gaps(self) -> np.ndarray:
        """The metric on each clean prompt minus that on its corrupt one."""
        return self.run() - self.run(on="corrupt")

    def run_many(
        self, runs: Iterable[Edits], on: str = "clean", rows: RowsLike = None, metric: Any = None
    ) -> np.ndarray:
        """[runs, prompts]. Each run is an edit or a list of them; all are planned and batched together."""
        listed, chosen = [flattened(edits) for edits in runs], self.metric if metric is None else self._metric(metric)
        return np.concatenate([passes.scores(batch, listed, chosen) for batch in self.select(rows).batches(on)], axis=1)

    @overload
    def read(self, sites: str | Site, on: str = ..., rows: RowsLike = ..., edits: Edits = ...) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def read(
        self, sites: Iterable[str | Site], on: str = ..., rows: RowsLike = ..., edits: Edits = ...
    ) -> list[Tensor]: ...
    def read(self, sites: SitesLike, on: str = "clean", rows: RowsLike = None, edits: Edits = None) -> Any:
        """A site's activations, or a list of them for a list of sites.

        [prompts, width] at a position of one token; otherwise [prompts, tokens, width], with zeros elsewhere. A head
        gives its output before the projection, and "logits" the final stream before its norm.
        """
        (values,) = self.read_many([(sites, edits)], on, rows)
        return values[0] if isinstance(sites, str | Site) else values

    def read_many(
        self, runs: Iterable[tuple[SitesLike, Edits]], on: str = "clean", rows: RowsLike = None
    ) -> list[list[Tensor]]:
        """For each (sites, edits), the list of those sites' activations under those edits."""
        pairs = [(self._readable(sites), flattened(edits)) for sites, edits in runs]
        sites, edits = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        chunks = [passes.readings(batch, edits, sites) for batch in self.select(rows).batches(on)]
        return [[joined(parts) for parts in zip(*run, strict=True)] for run in zip(*chunks, strict=True)]

    def gradients(self, sites: SitesLike, on: str = "clean", rows: RowsLike = None, edits: Edits = None) -> Any:
        """The gradient of each prompt's metric at the sites, in the form that `read` gives."""
        listed, chunks = self._readable(sites), []
        for batch in self.select(rows).batches(on):
            dense = passes.gradients(batch, flattened(edits), passes.masks_of(batch, listed), self.metric)
            chunks.append([passes.site_values(batch, site, dense[point_of(site)]) for site in listed])
        values = [joined(parts) for parts in zip(*chunks, strict=True)]
        return values[0] if isinstance(sites, str | Site) else values

    def _readable(self, sites: SitesLike) -> list[Site]:
        listed = [parse_site(site) for site in ([sites] if isinstance(sites, str | Site) else sites)]
        for site in listed:
            self.architecture.check(site)
        return [site.placed("END") if site.kind == "logits" else site for site in listed]

    def cuts_every_path(self, sites: SitesLike) -> bool:
        """Whether, in every prompt, all paths from where clean and corrupt differ to the answer cross these sites.

        Patching such sites restores everything by construction, whatever the model does.
        """
        rows = tuple(self.rows.tolist())
        listed, reached = self.architecture.expand(parse_sites(sites)), self.prompts.where(rows, "DIFF")
        for layer in range(self.architecture.layers + 1):
            cut = np.zeros((self.architecture.heads, *reached.shape), bool)
            for site in listed:
                if site.layer == layer and site.kind in ("input", "resid"):
                    reached = reached & ~self.prompts.where(rows, site.at)
                elif site.layer == layer and site.kind == "head":
                    cut[site.head] |= self.prompts.where(rows, site.at)
            if layer < self.architecture.layers:
                reached = reached | (onwards(reached) & ~cut.all(axis=0))
        return not (reached & self.prompts.where(rows, "END")).any()


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Chunks [rows, width] or [rows, tokens, width] as one tensor, padded with zeros."""
    if parts[0].ndim == 3:
        parts = [functional.pad(part, (0, 0, 0, max(p.shape[1] for p in parts) - part.shape[1])) for part in parts]
    return torch.cat(list(parts))
