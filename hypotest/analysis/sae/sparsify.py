"""eai-sparsify's folders. Each is named after the module that it was trained at, such as `layers.8.mlp`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypotest.analysis.sae.config import site_of_hook
from hypotest.analysis.sae.formats import BEFORE_POST_NORM, assembled
from hypotest.analysis.sae.stored import settings_in, tensors_in
from hypotest.analysis.sae.transcoders import Layers, Transcoder, Transcoders
from hypotest.core.errors import InputError

WEIGHTS = "sae.safetensors"
NAMES = {
    "encoder.weight": "encoder",
    "encoder.bias": "encoder_bias",
    "W_dec": "decoder",
    "b_dec": "decoder_bias",
    "W_skip": "skip",
}


def read_config(folder: Path) -> dict[str, Any]:
    """In SAELens's words. The model's name is in the training run's config.json, beside the folder, if anywhere.

    All but those whose own cfg.json says `transcode` subtract the decoder's bias from their input.
    """
    own, named = settings_in(folder / "cfg.json"), folder.absolute()
    named = named.parent if re.fullmatch(r"seed\d+", named.name) else named
    run = settings_in(path) if (path := named.parent / "config.json").is_file() else {}
    if own.get("activation", "topk") != "topk" or own.get("signed") or not isinstance(own.get("k"), int):
        raise InputError(
            f"{folder / 'cfg.json'} is not of a plain top-k coder, the only kind of sparsify's that is read."
        )
    if site_of_hook(named.name) is None:
        raise InputError(
            f"the name of a sparsify folder says where it was trained, as layers.8 or h.8.mlp do, and {named.name!r} "
            "names no site that is known."
        )
    encoder = tensors_in(folder / WEIGHTS).get("encoder.weight")
    if encoder is None or len(encoder.shape) != 2:
        raise InputError(f"{folder / WEIGHTS} has no matrix encoder.weight.")
    return {
        "architecture": "topk_transcoder" if own.get("transcode") or run.get("transcode") else "topk",
        "k": own["k"],
        "d_sae": encoder.shape[0],
        "d_in": encoder.shape[1],
        "apply_b_dec_to_input": not own.get("transcode"),
        "metadata": {"hook_name": named.name, "model_name": run.get("model"), "context_size": run.get("ctx_len")},
    }


def read(folder: Path) -> Transcoders:
    config = read_config(folder)
    if config["architecture"] == "topk":
        raise InputError(f"{folder} is an SAE, not a transcoder. Give it as sae= (--sae).")
    if (site := site_of_hook(config["metadata"]["hook_name"])) is None or site.kind != "mlp":
        raise InputError(f"{folder} stands in for a module that is not an MLP, as layers.8.mlp would be.")
    layers = {site.layer: assembled(tensors_in(folder / WEIGHTS), NAMES, folder / WEIGHTS, k=config["k"])}
    folds = {site.layer: _less_bias} if config["apply_b_dec_to_input"] else {}
    hooks = {"hook_name": "mlp.hook_in", "hook_name_out": BEFORE_POST_NORM, "library": "sparsify"}
    return Transcoders(Layers(layers, folds), config=config["metadata"] | hooks)


def load_sae(folder: Path, device: str) -> Any:
    """As a top-k SAE of SAELens's."""
    from sae_lens import SAE

    config = read_config(folder)
    if config["architecture"] != "topk":
        raise InputError(f"{folder} is a transcoder, not an SAE. Give it as transcoder= (--transcoder).")
    one = assembled(tensors_in(folder / WEIGHTS), NAMES, folder / WEIGHTS, k=config["k"]).to(device)
    if one.skip is not None:
        raise InputError(f"{folder} has a skip connection, which only a transcoder may have.")
    sae = SAE.from_dict(config | {"device": device, "dtype": "float32", "rescale_acts_by_decoder_norm": False})
    weights = one.encoder.T, one.encoder_bias, one.rows(range(one.size))[:, 0], one.decoder_bias
    sae.load_state_dict(dict(zip(("W_enc", "b_enc", "W_dec", "b_dec"), weights, strict=True)))
    return sae


def _less_bias(one: Transcoder) -> Transcoder:
    return replace(one, encoder_bias=one.encoder_bias - one.encoder @ one.decoder_bias)
