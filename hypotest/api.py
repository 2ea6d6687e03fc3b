"""What Python callers get: `ht.run` and `ht.read_record`, whose results can print, draw and save themselves."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hypotest.core import record, record_files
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
        from hypotest.report.figures import save_result

        save_result(self, Path(path))

    def __str__(self) -> str:
        return plain_text(self)

    def _repr_html_(self) -> str:
        from hypotest.report.page import notebook_html

        return notebook_html(self)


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


def read_record(path: str | os.PathLike[str]) -> record.Record:
    """Open a saved record. No model library is loaded."""
    opened = record_files.read_record(path)
    opened.hypotheses = [Result.of(result) for result in opened.hypotheses]
    return opened
