"""The kinds of `hypotest sweep`. A kind's options are its instrument's arguments, under the same names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hypotest.core.errors import InputError

if TYPE_CHECKING:
    from hypotest.analysis.instruments import Readout


class Kind(NamedTuple):
    """`reads` is what the instrument takes from the lab: its pairs, one prompt's tokens, either, or the model alone."""

    instrument: str
    summary: str
    reads: Literal["pairs", "prompt", "either", "model"] = "pairs"


KINDS = {
    "heads": Kind("patch_heads", "Patch each head"),
    "mlps": Kind("patch_mlps", "Patch each MLP"),
    "positions": Kind("patch_by_position", "Patch each head at each position"),
    "stream": Kind("patch_stream", "Patch the stream by layer and position"),
    "trace": Kind("causal_trace", "Causal tracing: noise the --subject, and restore each site"),
    "knockout": Kind("knock_out_heads", "Mask each head's attention from --query to --key"),
    "knockout-layers": Kind("knock_out_layers", "Mask attention to each position, in windows of layers"),
    "paths": Kind("patch_paths", "Patch the path from each sender into --receivers"),
    "steering": Kind("steer_layers", "Add a direction at each layer and dose"),
    "nodes": Kind("attribute_nodes", "Attribution patching of heads and MLPs"),
    "neurons": Kind("attribute_neurons", "Attribution patching of every neuron"),
    "edges": Kind("attribute_edges", "Attribution patching of every edge"),
    "features": Kind("attribute_features", "An attribution graph of the features of --transcoder", "either"),
    "logits": Kind("attribute_logits", "Direct logit attribution"),
    "logit-lens": Kind("logit_lens", "The metric as read from each layer"),
    "tuned-lens": Kind("tuned_lens", "The same through the tuned lens in --lens"),
    "lens-tokens": Kind("lens_tokens", "The likeliest next token by layer and position", "prompt"),
    "fit-lens": Kind("fit_tuned_lens", "Fit a tuned lens on --text, and save it in --lens", "model"),
    "probes": Kind("probe_layers", "Linear probes by layer, against shuffled labels"),
    "pattern": Kind("attention_pattern", "The attention pattern of --head", "prompt"),
    "attention": Kind("attention_between", "Each head's attention from --query to --key"),
    "induction": Kind("induction_scores", "Induction scores", "model"),
    "previous-token": Kind("previous_token_scores", "Previous-token scores", "model"),
    "duplicate-token": Kind("duplicate_token_scores", "Duplicate-token scores", "model"),
    "qk": Kind("qk_circuit", "The QK circuit of --head on a prompt's tokens", "prompt"),
    "ov": Kind("ov_circuit", "The OV circuit of --head on a prompt's tokens", "prompt"),
    "copying": Kind("copying_scores", "Copying scores", "model"),
    "composition": Kind("composition_scores", "Each earlier head's composition with --head", "model"),
}
LISTING = "\b\nKinds:\n" + "\n".join(f"  {name:<16} {kind.summary}" for name, kind in KINDS.items())


def instrument_of(kind: str, given: dict[str, Any], offered: Iterable[str]) -> tuple[Callable[..., Readout], dict]:
    """The kind's instrument, and the value of each of its arguments that is among the `offered` options."""
    from hypotest.analysis import instruments

    function = getattr(instruments, KINDS[kind].instrument)
    parameters = inspect.signature(function).parameters
    arguments = {name: parameter.default for name, parameter in parameters.items() if name in offered}
    if stray := [name for name in given if name not in arguments]:
        raise InputError(f"sweep {kind} takes no {_flags(stray)}. Its own options are: {_flags(arguments) or 'none'}.")
    arguments |= given
    if missing := [name for name, value in arguments.items() if value is inspect.Parameter.empty]:
        raise InputError(f"sweep {kind} needs {_flags(missing)}.")
    return function, arguments


def _flags(names: Iterable[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)
