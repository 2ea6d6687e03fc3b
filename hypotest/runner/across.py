"""The same hypotheses on each of several models."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from hypotest.core.errors import InputError
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.models.source import model_name


def checked(hypothesis: object) -> Hypothesis:
    if not isinstance(hypothesis, Hypothesis):
        raise InputError(f"expected an ht.Hypothesis, not {type(hypothesis).__name__}.")
    return hypothesis


def on_model(hypothesis: Hypothesis, model: Any) -> Hypothesis:
    """Another model drops the hypothesis's revision, and its tokenizer unless the model has none of its own."""
    built_in_memory = getattr(model, "name_or_path", None) == ""
    tokenizer = checked(hypothesis).tokenizer if built_in_memory else None
    return checked(hypothesis).replace(model=model, tokenizer=tokenizer, revision=None)


def labelled(models: Iterable[Any] | Mapping[Any, Any]) -> dict[str, Any]:
    """The models in order, each under its key or else its name as it was given."""
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise InputError(f"models is a list of models, or a dict of label to model, not {models!r:.60}.")
    found: dict[str, Any] = {}
    for label, model in models.items() if isinstance(models, Mapping) else ((_label(m), m) for m in models):
        if str(label) in found:
            raise InputError(
                f"the model {label} is given twice. In Python, two models of one name go in a dict of label to model."
            )
        found[str(label)] = model
    return found


def _label(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return model_name(model) if hasattr(model, "name_or_path") else type(model).__name__
