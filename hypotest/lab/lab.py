"""A model and a task, ready to be run under edits."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar, overload

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.core.edits import Apply, Edit, Edits, Patch, flattened
from hypotest.core.errors import InputError, choose, located
from hypotest.core.registry import registry_of
from hypotest.core.sites import Site, SitesLike, parse_site, parse_sites
from hypotest.data.prompts import asked
from hypotest.data.task import Task
from hypotest.lab import attribution, generation, passes, reach
from hypotest.lab.answer_spacing import check_spacing
from hypotest.lab.decoding import Decoding, Generation
from hypotest.lab.generated import Generated
from hypotest.lab.metrics import DEFAULT, Metric, metrics_of
from hypotest.lab.prediction import Prediction
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.view import RowsLike, View
from hypotest.lab.weights import weights_of
from hypotest.models.family import families_of
from hypotest.models.source import open_model

T = TypeVar("T")
CHUNK_ROWS = 32


class Lab(View):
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
        revision: str | None = None,
        dtype: Any = None,
        backend: str = "auto",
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
        source = open_model(model, families_of(self._registry), tokenizer, device, revision, dtype, backend)
        super().__init__(source, task, seed, memory)
        # Prompts without answers may be meant for `read` and `generate`, which need no metric.
        self.metric = self._metric(metric or task.metric or DEFAULT, bool(metric or task.metric or task.has_answer))
        self._unchecked = [True]  # shared by all views

    def _metric(self, metric: Any, checked: bool = True) -> Metric:
        if callable(metric):
            metric = Metric(getattr(metric, "__name__", "custom"), metric)
        elif not isinstance(metric, Metric):
            choose("metric", metric, metrics := metrics_of(self._registry))
            metric = metrics[metric]
        if checked:
            metric.check(self.prompts)
        return metric

    def on_texts(self, texts: Sequence[str]) -> Lab:
        """A lab of the same model on plain texts, to read activations or to run with the metric negative_kl."""
        task = Task.from_texts(texts, bos=self.task.bos and self.model.tokenizer.bos_token_id is not None)
        return Lab(self.model, task, memory=self.memory, seed=self.seed, plugins=self._registry)

    def on_tokens(self, sequences: Iterable[Iterable[int]]) -> Lab:
        """The same on sequences of token ids, which are taken as they are."""
        lab = copy.copy(self)
        lab._start(self.prompts.of_tokens([tuple(map(int, ids)) for ids in sequences]))
        lab.metric, lab._unchecked = lab._metric("negative_kl"), []
        return lab

    def asking(self, request: str, on: str = "clean") -> Lab:
        """This lab with a request in each of the prompts `on`, which become its clean ones. It has no positions."""
        self.prompts.check_column(on)
        rows = [
            {name: cell for name, cell in row.items() if not name.startswith(("@", "corrupt"))} for row in self.task
        ]
        task = copy.copy(self.task.take(len(rows)))
        task.rows = [row | {"clean": asked(given[on], request)} for row, given in zip(rows, self.task, strict=True)]
        with located(f"with the request {request!r:.60}"):
            lab = Lab(self.model, task, metric=self.metric, memory=self.memory, seed=self.seed, plugins=self._registry)
        return lab.select(self.rows)

    def _batches(self, on: str = "clean", generates: bool = False) -> Iterator[PromptBatch]:
        """The rows, in chunks that fit the memory budget. Decoding needs few base runs at once, and many rows."""
        lengths = [self.prompts.encoded[row].most_tokens for row in self.rows]
        start, budget = 0, self.engine.chunk_tokens * (1 + generates)
        while start < len(self):
            longest = np.maximum.accumulate(lengths[start : start + CHUNK_ROWS])
            size = max(1, int((longest * np.arange(1, len(longest) + 1) <= budget).sum()))
            batch = PromptBatch(self, self.rows, slice(start, start + size), on)
            if self._unchecked and not generates and not isinstance(self.metric, Generated):
                check_spacing(batch)
                self._unchecked.clear()
            yield batch
            start += size

    def chunks(self) -> Iterator[Lab]:
        """Views of as many rows as are run at once. Finishing one before the next reuses its unedited runs."""
        return (self.select(batch.rows) for batch in self._batches())

    def run(self, *edits: Edits, on: str = "clean", rows: RowsLike = None, metric: Any = None) -> np.ndarray:
        """The metric for each prompt, with all the edits applied."""
        return self.run_many([edits], on, rows, metric)[0]

    def gaps(self) -> np.ndarray:
        """The metric on each clean prompt minus that on its corrupt one, or 1 if the task has no corrupt prompts."""
        return self.run() - self.run(on="corrupt") if self.task.has_corrupt else np.ones(len(self))

    def run_many(
        self, runs: Iterable[Edits], on: str = "clean", rows: RowsLike = None, metric: Any = None
    ) -> np.ndarray:
        """[runs, prompts]. Each run is an edit or a list of them; all are planned and batched together."""
        listed, chosen = [flattened(edits) for edits in runs], self.metric if metric is None else self._metric(metric)
        lab = self.select(rows)
        if isinstance(chosen, Generated):
            return chosen.scores(lab, lab.generate_many(listed, on, **vars(chosen.decoding)))
        return np.concatenate([passes.scores(batch, listed, chosen) for batch in lab._batches(on)], axis=1)

    def generate(self, *edits: Edits, on: str = "clean", rows: RowsLike = None, **options: Any) -> list[Generation]:
        """The text that follows each prompt, with all the edits applied.

        The options are `max_new_tokens` and, to sample, `temperature`, `top_k`, `top_p` and `seed`. With none, they are
        those of the lab's metric if that is an `ht.Generated`, and otherwise 32 greedy tokens.
        """
        return self.generate_many([edits], on, rows, **options)[0]

    def generate_many(
        self, runs: Iterable[Edits], on: str = "clean", rows: RowsLike = None, **options: Any
    ) -> list[list[Generation]]:
        """[runs][prompts]. The runs share each prompt's keys and values, and are decoded together."""
        decoding = (
            self.metric.decoding if isinstance(self.metric, Generated) and not options else Decoding.of(**options)
        )
        lab, listed = self.select(rows).followed_by(None), [flattened(edits) for edits in runs]
        decoding.check_fits(lab.prompts, lab.rows.tolist())

        def made(runs: list[list[Edit]]) -> list[list[Generation]]:
            batches = lab._batches(on, generates=True) if runs else ()
            return _side_by_side([generation.generations(batch, runs, decoding) for batch in batches])

        edited = iter(made([edits for edits in listed if edits]))
        return [next(edited) if edits else [*lab.remember((decoding, on), lambda: made([[]])[0])] for edits in listed]

    def surprisals(self, runs: Sequence[Sequence[Generation]], on: str = "clean") -> list[list[np.ndarray]]:
        """For each run's generation after each prompt: minus the log-probability of each token, with no edits."""
        if not all(len(texts) == len(self) and all(isinstance(t, Generation) for t in texts) for texts in runs):
            raise InputError(f"give what generate_many gives: for each run, a generation for all {len(self)} prompts.")
        batches = self.followed_by(None)._batches(on, generates=True)
        return _side_by_side([generation.surprisals(b, [texts[b.part] for texts in runs]) for b in batches])

    @overload
    def read(self, sites: str | Site, on: str = ..., rows: RowsLike = ..., edits: Edits = ...) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def read(
        self, sites: Iterable[str | Site], on: str = ..., rows: RowsLike = ..., edits: Edits = ...
    ) -> list[Tensor]: ...
    def read(self, sites: SitesLike, on: str = "clean", rows: RowsLike = None, edits: Edits = None) -> Any:
        """A site's activations, or a list of them for a list of sites.

        [prompts, ...] at a position of one token; otherwise [prompts, tokens, ...], with zeros elsewhere. A head gives
        its output before the projection, and "logits" the final stream before its norm.
        """
        (values,) = self.read_many([(sites, edits)], on, rows)
        return values[0] if isinstance(sites, str | Site) else values

    def read_many(
        self, runs: Iterable[tuple[SitesLike, Edits]], on: str = "clean", rows: RowsLike = None
    ) -> list[list[Tensor]]:
        """For each (sites, edits), the list of those sites' activations under those edits."""
        return self.select(rows)._at_sites(passes.readings, runs, on)

    def gradients(self, sites: SitesLike, on: str = "clean", rows: RowsLike = None, edits: Edits = None) -> Any:
        """The gradient of each prompt's metric at the sites, in the form that `read` gives."""
        (values,) = self.gradients_many([(sites, edits)], on, rows)
        return values[0] if isinstance(sites, str | Site) else values

    def gradients_many(
        self, runs: Iterable[tuple[SitesLike, Edits]], on: str = "clean", rows: RowsLike = None, metric: Any = None
    ) -> list[list[Tensor]]:
        """For each (sites, edits), the list of those sites' gradients under those edits, all in one batch."""
        chosen = self.metric if metric is None else self._metric(metric)
        return self.select(rows)._at_sites(partial(passes.gradients, metric=chosen), runs, on)

    def _at_sites(self, measure: Callable, runs: Iterable[tuple[SitesLike, Edits]], on: str) -> list[list[Tensor]]:
        pairs = [(self._readable(sites), flattened(edits)) for sites, edits in runs]
        sites, edits = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        chunks = [measure(batch, edits, sites) for batch in self._batches(on)]
        return [[joined(parts) for parts in zip(*run, strict=True)] for run in zip(*chunks, strict=True)]

    def attribute(
        self, sites: SitesLike, on: str = "corrupt", source: str = "clean", edits: Edits = None, steps: int = 0
    ) -> np.ndarray:
        """Attribution patching [sites, prompts]: the first-order effect of adding `Patch(site, source)` to the edits.

        `steps` asks for integrated gradients along the input embedding.
        """
        listed, edited = self._readable(sites), flattened(edits)
        return np.hstack(
            [attribution.of_sites(b, listed, source, edited, steps, self.metric) for b in self._batches(on)]
        )

    def attribute_edges(self, on: str = "corrupt", source: str = "clean", steps: int = 0) -> attribution.EdgeEffects:
        """The same for every direct edge at all positions, summed over the prompts."""
        self.architecture.check_family("edge attribution")
        return attribution.of_edges(self._batches(on), self.architecture, source, steps, self.metric)

    def weights(self, site: str | Site) -> Any:
        """Copies of the weights of a head, a layer's heads, an MLP, "input" or "logits"."""
        self.architecture.check(site := parse_site(site))
        self.architecture.check_family("reading weights")
        return weights_of(self.engine.parts, site)

    def logits(self, stream: Tensor) -> Tensor:
        """The logit lens: the final norm and the unembedding, on a residual stream [tokens, width]."""
        self.architecture.check_family("a lens")
        return self.engine.parts.unembed(self.engine.parts.final_norm(stream))

    def rounding(self) -> np.ndarray:
        """For each prompt, how far rounding moves the metric. It is taken as 0 in float32.

        The input is moved in its last digit, which makes every later rounding fall anew.
        """
        if self.model.dtype == "float32":
            return np.zeros(len(self))
        signs = self.random("rounding").choice([-1, 1], self.architecture.width)
        factors = self.engine.tensor(1 + self._epsilon * signs).float()
        return np.abs(self.run(Apply("input", lambda values: values * factors)) - self.run())

    @property
    def _epsilon(self) -> float:
        return torch.finfo(getattr(torch, self.model.dtype)).eps

    def _readable(self, sites: SitesLike) -> list[Site]:
        self.check(listed := [parse_site(site) for site in ([sites] if isinstance(sites, str | Site) else sites)])
        return [site.placed("END") if site.kind == "logits" else site for site in listed]

    def cuts_every_path(self, sites: SitesLike) -> bool:
        """Whether, in most prompts, all paths from where clean and corrupt differ to the answer cross these sites.

        Patching such sites restores everything by construction, whatever the model does. Where the wiring is not
        known, as at a module, it is whether the patched run predicts just as it does on the corrupt prompt's tokens.
        Without corrupt prompts, the paths start at every token, and it is whether zeros make all prompts end alike.
        """
        listed = self.architecture.expand(parse_sites(sites))
        if reach.follows(self, listed):
            return not all(reach.reaches_answer(self, listed, on) for on in self.prompts.columns[:2])
        if not self.task.has_corrupt:
            spreads = self.run_many([Patch(listed, "zero"), None], metric=_first_logits).std(axis=1)
            return bool(spreads[0] <= max(1e-3, 10 * self._epsilon) * spreads[1])
        patched, corrupt = self.run(Patch(listed), metric="negative_kl"), self.run(on="corrupt", metric="negative_kl")
        if not self.prompts.lines_up(tuple(self.rows.tolist()), "corrupt"):
            corrupt = self.run(Patch([reach.token_embedding(self, listed), *listed]), metric="negative_kl")
        return bool(np.abs(patched - corrupt).mean() <= max(1e-3, 10 * self._epsilon) * np.abs(corrupt).mean())


def _side_by_side(chunks: Sequence[list[list[T]]]) -> list[list[T]]:
    """From [chunks][runs][rows] to [runs][prompts]."""
    return [list(chain(*parts)) for parts in zip(*chunks, strict=True)]


def _first_logits(prediction: Prediction) -> Tensor:
    return prediction.logits[..., :16].sum(-1)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Chunks [rows, ...] as one tensor, with their axes of tokens padded with zeros."""
    largest = np.max([part.shape[1:] for part in parts], axis=0)
    pads = ([n for missing in (largest - part.shape[1:])[::-1] for n in (0, missing)] for part in parts)
    return torch.cat([functional.pad(part, pad) for part, pad in zip(parts, pads, strict=True)])
