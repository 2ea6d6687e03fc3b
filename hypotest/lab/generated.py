"""A metric on what the model says, and when a text counts as wrecked."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hypotest.core.errors import InputError
from hypotest.lab.decoding import Decoding, Generation
from hypotest.lab.metrics import Metric
from hypotest.lab.scorers import Function, scorer_of

if TYPE_CHECKING:
    from hypotest.lab.lab import Lab
    from hypotest.lab.prompts import Prompts

GRAM = 3  # repetition is counted in runs of this many tokens


class Generated(Metric):
    """The score of the text that the model generates after each prompt.

    `score` is a function(text, row), a list of substrings of which any gives 1, or a Hugging Face classifier with the
    `label` whose probability counts. The `options` are `lab.generate`'s.

    A text is wrecked if it is blank, if the unedited model's mean surprisal for its tokens is over `surprisal` nats, or
    if over `repetition` of its runs of three tokens have come before. The most surprising token is left out of the
    mean, as any change of behaviour has one.
    """

    def __init__(
        self,
        score: Any,
        max_new_tokens: int = 32,
        *,
        label: str | None = None,
        name: str | None = None,
        surprisal: float = 4.0,
        repetition: float = 0.25,
        **options: Any,
    ) -> None:
        self.scorer, self.decoding = scorer_of(score, label), Decoding.of(max_new_tokens=max_new_tokens, **options)
        if not all(isinstance(limit, Real) and 0 < float(limit) < np.inf for limit in (surprisal, repetition)):
            raise InputError("surprisal and repetition are limits above 0, such as 4 nats and 0.25.")
        self.surprisal, self.repetition = surprisal, repetition
        super().__init__(name or self.scorer.name, _no_logits)

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def reads_rows(self) -> bool:
        """Whether a text's score may depend on its row."""
        return isinstance(self.scorer, Function)

    def check(self, prompts: Prompts) -> None:
        self.decoding.check_fits(prompts, range(len(prompts.encoded)))

    def scores(self, lab: Lab, runs: Sequence[Sequence[str]]) -> np.ndarray:
        """[runs, prompts], of each run's text after each of the lab's prompts."""
        rows, texts = lab.rows.tolist() * len(runs), [text for run in runs for text in run]
        found = self.scorer(texts, [lab.task.rows[row] for row in rows], list(map(lab.task.place, rows)))
        return np.reshape(found, (len(runs), len(lab))).astype(float)

    def wrecked(self, lab: Lab, runs: Sequence[Sequence[Generation]], on: str = "clean") -> np.ndarray:
        """The same, with true for each text that is not fluent."""

        def judged(text: Generation, surprisals: np.ndarray) -> bool:
            mean = np.sort(surprisals)[:-1].sum() / max(len(surprisals) - 1, 1)
            return not (text.strip() and mean <= self.surprisal and repeated(text) <= self.repetition)

        return np.array([list(map(judged, *both)) for both in zip(runs, lab.surprisals(runs, on), strict=True)])

    def wrecked_unedited(self, lab: Lab, on: str = "clean") -> np.ndarray:
        """[prompts]."""
        return lab.remember((self, on), lambda: self.wrecked(lab, [lab.generate(on=on, **vars(self.decoding))], on)[0])


def repeated(text: Generation) -> float:
    """The share of the text's runs of tokens that have come before."""
    grams = [text.tokens[start : start + GRAM] for start in range(len(text.tokens) - GRAM + 1)]
    return 1 - len(set(grams)) / len(grams) if grams else 0.0


def _no_logits(_: object) -> NoReturn:
    raise InputError(
        "this needs a metric on the next token, such as logit_difference: ht.Generated scores text, which has no "
        "gradient."
    )
