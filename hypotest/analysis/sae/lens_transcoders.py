"""SAELens's transcoders, from a folder or an object. SAELens itself is not needed for a folder."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypotest.analysis.sae.config import FILES, hook_of, setting
from hypotest.analysis.sae.formats import assembled, reads_of
from hypotest.analysis.sae.stored import settings_in, tensors_in
from hypotest.analysis.sae.transcoders import Layers, Transcoder, Transcoders
from hypotest.core.errors import InputError, choose, located

NAMES = {"W_enc": "encoder", "b_enc": "encoder_bias", "W_dec": "decoder", "b_dec": "decoder_bias"}
ARCHITECTURES = [f"{kind}{skip}transcoder" for kind in ("", "jumprelu_", "topk_") for skip in ("", "skip_")]


def read(source: Any) -> Transcoders:
    if isinstance(source, Path):
        settings, tensors, place = settings_in(source / FILES[0]), dict(tensors_in(source / FILES[1])), str(source)
    else:
        settings, tensors, place = source.cfg.to_dict(), dict(source.state_dict()), type(source).__name__
    with located(place):
        if not (architecture := str(settings.get("architecture"))).endswith("transcoder"):
            raise InputError("it is an SAE, not a transcoder. Give it as sae= (--sae).")
        choose("architecture", architecture, ARCHITECTURES)
        layer, config = _config(settings)
        reads = reads_of(config)
        extras = {key: name for key, name, mark in _EXTRAS if mark in architecture}
        if missing := [key for key in ("W_enc", *extras) if key not in tensors]:
            raise InputError(f"it has no {missing[0]}.")
    weights: dict[str, Any] = tensors | {"W_enc": tensors["W_enc"].T}
    if "threshold" in weights:
        weights["threshold"] = weights["threshold"][:].clamp(min=0)  # a ReLU comes first
    k = settings.get("k", 0) if "topk" in architecture else None
    folds = {layer: _unit_rows} if k and settings.get("rescale_acts_by_decoder_norm") else {}
    return Transcoders(
        Layers({layer: assembled(weights, NAMES | extras, place, k=k, reads=reads)}, folds), config=config
    )


_EXTRAS = [("W_skip", "skip", "skip"), ("threshold", "threshold", "jumprelu")]


def _config(settings: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    hooks = hook_of(settings), setting(settings, "hook_name_out")
    first, last = (re.fullmatch(r"blocks\.(\d+)\.(.+)", str(hook)) for hook in hooks)
    if not first or not last or first[1] != last[1]:
        raise InputError(
            f"it reads {hooks[0]} and writes {hooks[1]}. Its metadata's hook_name and hook_name_out must name the two "
            "sides of one MLP, such as blocks.8.mlp.hook_in and blocks.8.hook_mlp_out."
        )
    if settings.get("normalize_activations") not in (None, False, "none") or settings.get("apply_b_dec_to_input"):
        raise InputError("it rescales or shifts its input (normalize_activations, apply_b_dec_to_input).")
    processing = setting(settings, "model_from_pretrained_kwargs") or {}
    config = {name: setting(settings, name) for name in ("model_name", "prepend_bos", "context_size")}
    config |= {name: processing.get(name) for name in ("fold_ln", "center_writing_weights")}
    # Some copies of Gemma Scope 2 name the norm's input as their hook, though they read its output.
    after_norm = first[2] == "hook_mlp_in" and str(setting(settings, "hf_hook_name")).endswith("layernorm.output")
    hook = "mlp.hook_in" if after_norm else first[2]
    return int(first[1]), config | {"hook_name": hook, "hook_name_out": last[2], "library": "SAELens"}


def _unit_rows(one: Transcoder) -> Transcoder:
    """The decoder's norms, moved into the encoder. This reads the whole decoder."""
    rows = one.rows(range(one.size))
    norms = rows[:, 0].norm(dim=-1)
    unit = rows / norms.clamp(min=1e-30)[:, None, None]
    return replace(one, encoder=one.encoder * norms[:, None], encoder_bias=one.encoder_bias * norms, decoder=unit)
