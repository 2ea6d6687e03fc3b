"""What Python callers get: `ht.run`, `ht.run_across` and `ht.read_record`, whose results print, draw and save."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hypotest.core import record, record_files
from hypotest.core.errors import InputError
from hypotest.report.terminal import plain_text

if TYPE_CHECKING:
    from hypotest.experiments.hypothesis import Hypothesis


class Result(record.Result):
    """The verdict on one hypothesis, with its evidence and its views."""

    @classmethod
    def of(cls, result: record.Result) -> Result:
        return cls.model_construct(result.model_fields_set, **dict(result))

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the name's ending: the figure of effects (.svg, .pdf, .png), the page (.html) or a record (.json)."""
        from hypotest.report.figures import save_results

        save_results([self], Path(path))

    def __str__(self) -> str:
        return plain_text(self)

    def _repr_html_(self) -> str:
        from hypotest.report.page import notebook_html

        return notebook_html(self)


class Results(list[Result]):
    """One hypothesis's result on each of several models. Its figure has the effects across them."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the name's ending: the figure (.svg, .pdf, .png), the page (.html) or a record (.json)."""
        from hypotest.report.figures import save_results

        save_results(list(self), Path(path))

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))

    def _repr_html_(self) -> str:
        from hypotest.report.page import notebook_html

        return notebook_html(*self)


def run(hypothesis: Hypothesis, name: str = "hypothesis", **options: Any) -> Result:
    """Try to falsify one hypothesis.

    Options: seed, model, revision, dtype, backend, device, memory, plugins, thorough, vary, fresh, ray and workers, as
    on the command line; `prompts`, a fixed number of them to test on; `family`, the number of hypotheses that share
    alpha; and `save=False`, to write nothing.
    """
    from hypotest.runner.session import Session

    session = Session(**options)
    session.run({name: hypothesis})
    return Result.of(session.results[0])


def run_across(hypothesis: Hypothesis, models: Iterable[Any], name: str = "hypothesis", **options: Any) -> Results:
    """Try to falsify it on each model in turn. `models` may be a dict of label to model. The options are `run`'s."""
    from hypotest.runner.across import labelled
    from hypotest.runner.session import Session

    if not (given := labelled(models)) or "model" in options:
        raise InputError("run_across takes one or more models as a list, and no model= beside them.")
    session = Session(**options)
    session.run(session.on_models({name: hypothesis}, given))
    return Results(map(Result.of, session.results))


def read_record(path: str | os.PathLike[str]) -> record.Record:
    """Open a saved record. No model library is loaded."""
    opened = record_files.read_record(path)
    opened.hypotheses = [Result.of(result) for result in opened.hypotheses]
    return opened
