"""A hypothesis: a statement, the graph that makes it exact, and the claims to test."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import networkx as nx

from hypotest.core.architecture import Architecture
from hypotest.core.attributes import Attribute
from hypotest.core.errors import InputError, choose, located
from hypotest.core.graph import as_written
from hypotest.core.ordering import in_fixed_order
from hypotest.core.outcomes import Verdict
from hypotest.data.prompts import Prompt, checked_prompt, plain
from hypotest.data.task import Task
from hypotest.lab.generated import Generated

if TYPE_CHECKING:
    from hypotest.experiments.checks import Experiment


def _verdict(name: object) -> Verdict:
    choose("verdict to expect", str(name).lower(), [verdict.value for verdict in Verdict])
    return Verdict(str(name).lower())


class Hypothesis:
    """The graph is read once, here. What needs the plugins, the model or its tokens is checked at planning.

    `found_on` holds the rows on which the hypothesis was found, which are never tested: a task, a table, rows, clean
    prompts or row numbers. `prompts` fixes the number of test prompts. `require_correct=False` allows a verdict on a
    model that does not prefer the answer to the foil. `beats` is a rival, whose shared claims must have worse effects
    on this hypothesis's model and task. `circuit` is the graph in checked form.

    Experiments get a copy, in which the plugins' `node_attributes` have been read, `circuit` has been fitted to
    `architecture`, `claims` holds the default ones if none were listed, and `metric` is the task's if none was given.
    """

    architecture: Architecture

    def __init__(
        self,
        statement: str,
        *,
        model: Any = "openai-community/gpt2",
        task: Task,
        graph: nx.DiGraph,
        claims: Iterable[str] | None = None,
        experiments: Iterable[Experiment] = (),
        beats: Hypothesis | None = None,
        expect: str | Sequence[str] = "survived",
        metric: Any = None,
        alpha: float = 0.05,
        seed: int = 0,
        found_on: Iterable[Any] = (),
        max_prompts: int = 1024,
        prompts: int | None = None,
        require_correct: bool = True,
        tokenizer: Any = None,
        revision: str | None = None,
        dtype: Any = None,
        backend: str = "auto",
    ) -> None:
        caller = inspect.stack(context=0)[1]
        self.place = f"{caller.filename}:{caller.lineno}"
        self.statement, self.model, self.task, self.tokenizer = statement, model, task, tokenizer
        self.metric, self.alpha, self.seed, self.max_prompts = metric, alpha, seed, max_prompts
        self.revision, self.dtype, self.backend = revision, dtype, backend
        self.prompts, self.require_correct, self.beats = prompts, require_correct, beats
        self.experiments = list(experiments) if isinstance(experiments, Iterable) else [experiments]
        self.node_attributes: Mapping[str, Attribute] = {}
        with located(self.place):
            self._check_settings()
            first, *others = map(_verdict, (expect if isinstance(expect, list | tuple) and expect else [expect]))
            self.expect, self.also_expected = first, others
            self.circuit = self.as_written = as_written(graph)
            self.graph = nx.freeze(graph.copy())
            if all(node.role in ("input", "logits") for node in self.circuit.nodes) and not self.circuit.edges:
                raise InputError("the graph has no component to test.")
            listed = [] if claims is None else [claims] if isinstance(claims, str) else in_fixed_order(claims)
            self.claims = list(dict.fromkeys(listed))
            if claims is not None and not self.claims:
                raise InputError("claims is empty, so there is nothing to test. Leave it out for the default.")
            if hasattr(found_on, "itertuples") or hasattr(found_on, "column_names"):  # a DataFrame or a Dataset
                found_on = Task(found_on, columns=task.columns, name="found_on")
            several = isinstance(found_on, Iterable) and not isinstance(found_on, str | Mapping)
            self.found_on = {self._clean_prompt(row) for row in (found_on if several else [found_on])}

    @property
    def held_out(self) -> set[Prompt]:
        """The clean prompts that it may not be tested on: `found_on`, and those that its nodes were fitted on."""
        return self.found_on.union(
            self.beats.held_out if self.beats else (),
            *(
                attribute.held_out(node.attributes[name])
                for name, attribute in self.node_attributes.items()
                for node in self.circuit.nodes
                if name in node.attributes
            ),
        )

    @property
    def generates(self) -> bool:
        """Whether its metric is on generated text."""
        return isinstance(self.metric, Generated)

    @property
    def model_options(self) -> dict[str, Any]:
        """How to open the model, as `ht.Lab` takes it."""
        return {"revision": self.revision, "dtype": self.dtype, "backend": self.backend}

    @property
    def most_prompts(self) -> int:
        return self.prompts or self.max_prompts

    def _check_settings(self) -> None:
        if not isinstance(self.statement, str):
            raise InputError("the first argument is the hypothesis in words.")
        if not isinstance(self.task, Task):
            raise InputError(
                f"task must be an ht.Task, such as ht.Task(rows) or ht.tasks.ioi(), not {self.task!r:.60}."
            )
        if not isinstance(self.beats, Hypothesis | None):
            raise InputError(f"beats is a rival ht.Hypothesis, not {type(self.beats).__name__}.")
        if not isinstance(self.alpha, Real) or not 0 < self.alpha <= 0.5:
            raise InputError(f"alpha is an error rate above 0 and up to 0.5, such as 0.05, not {self.alpha!r}.")
        if not isinstance(self.require_correct, bool):
            raise InputError(f"require_correct is True or False, not {self.require_correct!r}.")
        least_values = {"seed": 0, "max_prompts": 1} | ({} if self.prompts is None else {"prompts": 1})
        for name, least in least_values.items():
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise InputError(f"{name} is a whole number from {least}, not {value!r}.")

    def _clean_prompt(self, row: Any) -> Prompt:
        """One entry of `found_on` as a clean prompt. A mask, a file's name or a column's name is refused."""
        is_number = isinstance(row, Integral) and not isinstance(row, bool)
        if is_number and 0 <= int(row) < len(rows := self.task.take(int(row) + 1).rows):
            row = rows[int(row)]
        if isinstance(row, str | os.PathLike) and os.path.isfile(row):  # noqa: PTH113
            raise InputError(f"found_on takes rows, and {row} is a file. Pass ht.Task.from_file({str(row)!r}).")
        prompt = plain(row.get("clean") if isinstance(row, Mapping) else row)
        if not isinstance(prompt, Prompt | list) or (isinstance(row, str) and row == "clean"):
            raise InputError(f"found_on holds rows, clean prompts or the task's row numbers, and {row!r:.60} is none.")
        return checked_prompt("each of found_on", prompt) if isinstance(prompt, list) else prompt

    def replace(self, **changes: Any) -> Hypothesis:
        """A copy with some settings changed."""
        if fixed := changes.keys() & {"graph", "found_on"}:
            raise InputError(f"{fixed.pop()} is read once, and cannot be replaced. Make a new Hypothesis.")
        for name in changes:
            choose("setting", name, [*vars(self), "architecture"])
        changed = copy.copy(self)
        vars(changed).update(changes)
        changed._check_settings()
        return changed

    def __repr__(self) -> str:
        return f"<Hypothesis {self.statement!r}: {', '.join(self.claims) or 'the default claims'}>"
