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
FEWEST_TOKENS = GRAM + 1  # in which a repeat can show
CUT_OFF = 2.5  # an end-of-text token may be this many times as surprising as the limit for the mean
TRIED_TEXTS = 8


class Generated(Metric):
    """The score of the text that the model generates after each prompt.

    `score` is a function(text, row), a list of substrings of which any gives 1, or a Hugging Face classifier with the
    `label` whose probability counts. The `options` are `lab.generate`'s.

    `surprisal`, in nats, and `repetition` are the limits past which a text is wrecked.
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
    def wrecking(self) -> str:
        return (
            f"A text counted as wrecked if it was blank, if over {self.repetition:.0%} of its runs of three tokens "
            f"were repeats, or if the unedited model's surprisal was over {CUT_OFF * self.surprisal:g} nats for its "
            f"end or, on average without its most surprising word, over {self.surprisal:g}."
        )

    def reads_rows(self, lab: Lab) -> bool:
        """Whether the scorer needs a row's answer or foil, or scores some unedited text differently in other rows."""
        if not isinstance(self.scorer, Function):
            return False
        texts = lab.generate(**vars(self.decoding))[:TRIED_TEXTS]
        scores = self.scores(lab, [[text] * len(lab) for text in texts])
        bare = {name: cell for name, cell in lab.task.rows[lab.rows[0]].items() if name not in ("answer", "foil")}
        try:
            self.scorer(texts[:1], [bare], [""])
        except InputError:
            return True
        return bool(np.ptp(scores, axis=1).any())

    def check(self, prompts: Prompts) -> None:
        self.decoding.check_fits(prompts, range(len(prompts.encoded)))

    def scores(self, lab: Lab, runs: Sequence[Sequence[str]]) -> np.ndarray:
        """[runs, prompts], of each run's text after each of the lab's prompts."""
        rows, texts = lab.rows.tolist() * len(runs), [text for run in runs for text in run]
        found = self.scorer(texts, [lab.task.rows[row] for row in rows], list(map(lab.task.place, rows)))
        return np.reshape(found, (len(runs), len(lab))).astype(float)

    def wrecked(self, lab: Lab, runs: Sequence[Sequence[Generation]], on: str = "clean") -> np.ndarray:
        """The same, with true for each text that is not fluent after either of its row's prompts."""
        wrecked = np.ones((len(runs), len(lab)), bool)
        for column in dict.fromkeys([on, *lab.prompts.columns[:2]]):
            if wrecked.any():
                pairs = zip(runs, lab.surprisals(runs, column), strict=True)
                wrecked &= [[self._wrecked(lab, *each) for each in zip(*run, strict=True)] for run in pairs]
        return wrecked

    def _wrecked(self, lab: Lab, text: Generation, surprisals: np.ndarray) -> bool:
        """Any change of behaviour has one surprising word. A surprising end is a text that was cut off."""
        if not text.strip() or repeated(text) > self.repetition:
            return True
        words, end = np.split(surprisals, [len(surprisals) - (text.tokens[-1] in lab.model.end_tokens)])
        mean = (surprisals.sum() - words.max()) / max(len(surprisals) - 1, 1)
        return not (mean <= self.surprisal and end.sum() <= CUT_OFF * self.surprisal)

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
