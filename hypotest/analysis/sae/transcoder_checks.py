"""Whether transcoders fit an MLP of a model, and what their hooks mean there."""

from collections.abc import Mapping
from typing import Any

import torch

from hypotest.analysis.sae.config import checked_features
from hypotest.analysis.sae.formats import BEFORE_POST_NORM, NORMALIZED, READS
from hypotest.analysis.sae.mismatches import mismatches, prompts_of, refuse
from hypotest.analysis.sae.transcoder_loading import transcoder_config
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab
from hypotest.lab.prompts import Prompts
from hypotest.models.source import model_name


def validate_transcoder(source: Any, site: Site, architecture: Architecture, features: Any = ()) -> None:
    """Check all that can be checked without loading, downloading or training any weights."""
    if site.kind != "mlp":
        raise InputError(f"a transcoder stands in for an MLP, such as m8, not for {site}.")
    architecture.check(site)
    config = transcoder_config(source)
    if wrong := [width for width in config.get("widths", ()) if width != architecture.width]:
        raise InputError(
            f"the transcoder reads vectors of width {wrong[0]}, and {site} has width {architecture.width}."
        )
    if config.get("hook_name") == "hook_resid_mid" and architecture.parallel:
        raise InputError("the transcoder reads hook_resid_mid, and the model has none: its MLPs run beside its heads.")
    if (last := config.get("last_written", {}).get(site.layer, 0)) >= architecture.layers:
        raise InputError(f"the transcoder writes to m{last}, and the model has {architecture.layers} layers.")
    if (sizes := config.get("layers") or {}) and site.layer not in sizes:
        raise InputError(f"there is no transcoder for {site.component}, only for layers {sorted(sizes)}.")
    if features and not callable(features) and (size := sizes.get(site.layer, config.get("d_sae"))):
        checked_features(features, size, "transcoder")


def check_transcoder_use(source: Any, site: Site, hypothesis: Hypothesis) -> None:
    """Refuse transcoders that are known, without loading them, to be for another model or other prompts."""
    config, model = transcoder_config(source), model_name(hypothesis.model)
    site = site.placed("0:") if config.get("at") and site.at is None else site
    refuse(set_mismatches(config, site, model, hypothesis.architecture, prompts_of(hypothesis)), "transcoder")


def set_mismatches(
    config: Mapping[str, Any], site: Site, model: str, architecture: Architecture, prompts: Prompts
) -> list[str]:
    found = mismatches(config, site, model, prompts)
    if config.get("at") and site.at not in (None, config["at"]):
        found.append(f"was trained at the position {config['at']} alone, and is used at {site.at}")
    count = config.get("n_layers") or max(architecture.layers, max(config.get("layers") or [0]) + 1)
    if count != architecture.layers:
        found.append(f"is of a set for {count} layers, and the model has {architecture.layers}")
    return found


def hook_mismatches(config: Mapping[str, Any], lab: Lab, norm: Any) -> list[str]:
    """Raise if the model gives the hooks a meaning that is not served. Return the doubts that one may overrule."""
    family, hook = lab.model.family, config.get("hook_name")
    assert family is not None
    if config.get("hook_name_out") == BEFORE_POST_NORM and family.mlp_post_norm:
        raise InputError(
            "the transcoder writes the MLP's output before the norm that follows it in this model, so its features do "
            "not add to the stream. Use one that writes hook_mlp_out."
        )
    if hook == NORMALIZED and not family.mlp_norm:
        raise InputError(f"the transcoder reads {hook}, and this model has no norm before its MLPs.")
    if not _is_layer_norm(norm):
        return []
    if config.get("center_writing_weights") and READS.get(str(hook)) == "stream":
        raise InputError(f"the transcoder reads {hook} with center_writing_weights, which is not the model's stream.")
    if hook == NORMALIZED and config.get("library") == "SAELens" and not config.get("fold_ln"):
        return [
            f"reads {hook}, which is before a LayerNorm's gain or after it, as TransformerLens's version and fold_ln "
            "decide (if before, as is assumed, set fold_ln in its model_from_pretrained_kwargs; if after, name "
            "mlp.hook_in as its hook)"
        ]
    return []


def reads_after_gain(config: Mapping[str, Any], norm: Any) -> bool:
    """circuit-tracer folds no norms, and its hook_normalized is before an RMSNorm's gain but after a LayerNorm's."""
    return config.get("library") == "circuit-tracer" and config.get("hook_name") == NORMALIZED and _is_layer_norm(norm)


def _is_layer_norm(norm: Any) -> bool:
    return not norm.centred(torch.ones(2)).any()
