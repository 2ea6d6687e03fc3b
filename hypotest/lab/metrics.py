"""Metrics: one number for each prompt, where higher is better."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hypotest.core.errors import InputError
from hypotest.core.hooks import hookimpl
from hypotest.core.registry import Registry
from hypotest.data.rows import each_row

if TYPE_CHECKING:
    from torch import Tensor

    from hypotest.lab.prediction import Prediction
    from hypotest.lab.prompts import Prompts

DEFAULT = "logit_difference"


@dataclass(frozen=True)
class Metric:
    """`function(prediction)` returns a tensor [runs, prompts]."""

    name: str
    function: Callable[[Prediction], Tensor]
    needs_foil: bool = False
    needs_answer: bool = False

    def check(self, prompts: Prompts) -> None:
        """Raise unless every row has what the metric reads."""
        task = prompts.task
        if self.needs_answer or self.needs_foil:
            task.require("answer", f"the metric {self.name}", "Or use the metric negative_kl, which needs none.")

        def check_foil(index: int) -> None:
            if not prompts.encoded[index].foils:
                raise InputError(
                    f"there is no foil, which {self.name} needs. Add one (--column foil=NAME), or use the metric "
                    "log_probability or negative_kl."
                )

        if self.needs_foil:
            each_row(((task.place(index), index) for index in range(len(prompts.encoded))), check_foil)


def logit_difference(prediction: Prediction) -> Tensor:
    return prediction.logit_difference


def probability_difference(prediction: Prediction) -> Tensor:
    return prediction.answers.exp().sum(-1) - prediction.foils.exp().sum(-1)


def log_probability(prediction: Prediction) -> Tensor:
    return prediction.answers.logsumexp(-1)


def negative_kl(prediction: Prediction) -> Tensor:
    clean = prediction.clean_logits.log_softmax(-1)
    return (clean.exp() * (prediction.logits.log_softmax(-1) - clean)).sum(-1)


def correct(prediction: Prediction) -> Tensor:
    """1 where the answers beat the foils or, without foils, where an answer is likelier than any other next token."""
    foils = prediction.foils.logsumexp(-1)
    rival = foils.where(foils.isfinite(), prediction.logits.log_softmax(-1).amax(-1) - 1e-4)
    return (prediction.answers.logsumexp(-1) > rival).float()


@hookimpl
def hypotest_metrics() -> list[Metric]:
    return [
        Metric("logit_difference", logit_difference, needs_foil=True),
        Metric("probability_difference", probability_difference, needs_foil=True),
        Metric("log_probability", log_probability, needs_answer=True),
        Metric("negative_kl", negative_kl),
    ]


def metrics_of(registry: Registry) -> dict[str, Metric]:
    return registry.named("hypotest_metrics", Metric)
