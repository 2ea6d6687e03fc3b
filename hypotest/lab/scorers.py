"""The ways to score generated text: a function, a list of substrings, or a Hugging Face classifier."""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hypotest.core.errors import InputError, choose
from hypotest.core.ordering import in_fixed_order
from hypotest.core.wording import listed
from hypotest.data.rows import Row
from hypotest.models.checkpoint import fetch

CLASSIFIED_AT_ONCE = 32


class Scorer(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str:
        """What a text's score is, for the methods paragraph."""

    def __call__(self, texts: Sequence[str], rows: Sequence[Row], places: Sequence[str]) -> list[float]: ...


def scorer_of(score: Any, label: str | None) -> Scorer:
    if label is not None or hasattr(score, "config") or hasattr(score, "postprocess"):
        return Classifier(score, label)
    if callable(score):
        return Function(score)
    if isinstance(score, list | tuple | set | frozenset) and score and all(isinstance(s, str) and s for s in score):
        return Substrings(tuple(in_fixed_order(score)))
    raise InputError(
        "ht.Generated takes a function score(text, row), a list of substrings such as ['I cannot'], or a classifier "
        f"with its label=, not {score!r:.60}."
    )


@dataclass(frozen=True)
class Function:
    function: Callable[[str, Row], float]

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind("text", {})
        except (TypeError, ValueError):
            raise InputError(f"the scorer {self.name} must take two arguments, the text and its row.") from None

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__).replace("<lambda>", "score")

    @property
    def description(self) -> str:
        return "the value of a function" + f", {self.name}" * (self.name != "score")

    def __call__(self, texts: Sequence[str], rows: Sequence[Row], places: Sequence[str]) -> list[float]:
        return list(map(self._score, texts, rows, places))

    def _score(self, text: str, row: Row, place: str) -> float:
        try:
            score = self.function(str(text), dict(row))
        except Exception as error:
            raised = f"{type(error).__name__}: {error}"
            raise InputError(f"{place}: on the text {text!r:.200}, the scorer {self.name} raised {raised}") from error
        try:
            if not isinstance(score, str | bytes) and math.isfinite(score):
                return float(score)
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"{place}: on the text {text!r:.200}, the scorer {self.name} gave {score!r:.60}. It must give a finite "
            "number for any text, an empty one too."
        )


@dataclass(frozen=True)
class Substrings:
    substrings: tuple[str, ...]
    name = "substrings"

    @property
    def description(self) -> str:
        return f"1 if it held {listed((f'“{text}”' for text in self.substrings), 'or')} in any case, and otherwise 0"

    def __call__(self, texts: Sequence[str], rows: Sequence[Row], places: Sequence[str]) -> list[float]:
        wanted = list(map(_folded, self.substrings))
        return [float(any(substring in text for substring in wanted)) for text in map(_folded, texts)]


def _folded(text: str) -> str:
    return text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


class Classifier:
    """A hub name, a folder, a model for sequence classification, or a text-classification pipeline."""

    def __init__(self, model: Any, label: str | None) -> None:
        self.given = os.fspath(model) if isinstance(model, os.PathLike) else model
        loaded = self.given.model if hasattr(self.given, "postprocess") else self.given
        if not isinstance(loaded, str) and not type(loaded).__name__.endswith("ForSequenceClassification"):
            raise InputError(f"label= goes with a Hugging Face text classifier or its name, not {loaded!r:.60}.")
        self.source = loaded if isinstance(loaded, str) else loaded.name_or_path or type(loaded).__name__
        self.label = label
        if not isinstance(loaded, str):
            self._check_label(loaded)
        held: list[Any] = []

        def load() -> Any:
            """As a local function, it tells the store that this may read anything: a folder's weights can change."""
            held[:] = held or [_loaded(model if hasattr(model, "postprocess") else loaded)]
            return held[0]

        self.load = load

    def _check_label(self, model: Any) -> None:
        labels = list(model.config.id2label.values())
        if self.label is None:
            raise InputError(f"say which of the classifier's labels to score, with label=: {listed(labels, 'or')}.")
        choose("label of the classifier", self.label, labels)

    @property
    def name(self) -> str:
        return f"probability of {self.label}"

    @property
    def description(self) -> str:
        return f"the probability that the classifier {self.source} gave to “{self.label}”"

    def __call__(self, texts: Sequence[str], rows: Sequence[Row], places: Sequence[str]) -> list[float]:
        pipeline, distinct = self.load(), list(dict.fromkeys(map(str, texts)))
        self._check_label(pipeline.model)
        size = CLASSIFIED_AT_ONCE if pipeline.tokenizer.pad_token else 1
        try:
            found = pipeline(distinct, top_k=None, truncation=True, batch_size=size)
        except Exception as error:
            raise InputError(f"the classifier {self.source} raised {type(error).__name__}: {error}") from error
        scores = {
            t: s["score"] for t, own in zip(distinct, found, strict=True) for s in own if s["label"] == self.label
        }
        for text, place in zip(texts, places, strict=True):
            if not math.isfinite(scores[text]):
                raise InputError(f"{place}: on the text {text!r:.200}, the classifier {self.source} gave NaN.")
        return [scores[text] for text in texts]


def _loaded(model: Any) -> Any:
    import transformers

    from hypotest.models.copies import private_copy
    from hypotest.models.source import open_tokenizer

    if hasattr(model, "postprocess"):
        model, tokenizer = model.model, model.tokenizer
    else:
        tokenizer = open_tokenizer(model)
    if isinstance(name := model, str):
        load = transformers.AutoModelForSequenceClassification.from_pretrained
        model, report = fetch(load, name, "classifier", output_loading_info=True)
        if report["missing_keys"]:
            raise InputError(f"{name} is not a trained text classifier: its scores would come from random weights.")
    return transformers.pipeline("text-classification", private_copy(model), tokenizer=tokenizer, device=model.device)
