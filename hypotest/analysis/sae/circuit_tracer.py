"""circuit-tracer's folders of per-layer and cross-layer transcoders."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import save_file

from hypotest.analysis.sae import hub
from hypotest.analysis.sae.formats import assembled, reads_of
from hypotest.analysis.sae.stored import settings_in, tensors_in
from hypotest.analysis.sae.transcoders import Layers, Transcoder, Transcoders
from hypotest.core.errors import InputError, choose, located

CONFIG = "config.yaml"
NAMES = {
    "W_enc": "encoder",
    "b_enc": "encoder_bias",
    "W_dec": "decoder",
    "b_dec": "decoder_bias",
    "W_skip": "skip",
    "activation_function.threshold": "threshold",
}


def read_config(folder: Path) -> dict[str, Any]:
    given = settings_in(folder / CONFIG)
    settings: dict[str, Any] = {name: value for name, value in given.items() if isinstance(value, str | int)}
    with located(str(folder / CONFIG)):
        choose("model_kind", settings.get("model_kind"), ("transcoder_set", "cross_layer_transcoder"))
        choose("activation", settings.get("activation") or "relu", ("relu", "topk", "jump_relu", "jumprelu"))
        if listed := given.get("transcoders"):
            if not isinstance(listed, list) or not all(isinstance(entry, str) for entry in listed):
                raise InputError("transcoders is a list of files.")
            settings["transcoders"] = listed
        hooks = {"hook_name": settings.get("feature_input_hook"), "hook_name_out": settings.get("feature_output_hook")}
        reads_of(config := settings | hooks | {"library": "circuit-tracer"})
    return config


def read(folder: Path) -> Transcoders:
    config, layers = read_config(folder), {}
    if config["model_kind"] == "transcoder_set":
        for layer, path in _layer_files(folder, config).items():
            layers[layer] = _transcoder(_per_layer(tensors_in(path)), config, path)
        count = len(layers) if max(layers) == len(layers) - 1 else None
    elif "transcoders" in config:
        raise InputError(f"{folder / CONFIG} lists a cross-layer transcoder's files, which are in another format.")
    else:
        for layer, path in _numbered(folder, "W_enc").items():
            tensors = tensors_in(path) | tensors_in(folder / f"W_dec_{layer}.safetensors")
            named = {key.removesuffix(f"_{layer}"): tensor for key, tensor in tensors.items()}
            layers[layer] = _transcoder(named, config, path)
        count = max(layer + one.outputs for layer, one in layers.items())
        if missing := [layer for layer in range(count) if layer not in layers]:
            raise InputError(f"{folder} lacks W_enc_{missing[0]}.safetensors, one of {count} layers.")
    return Transcoders(Layers(layers, {}), config={"n_layers": count} | config)


def write(layers: Mapping[int, Transcoder], metadata: Mapping[str, Any], folder: Path) -> None:
    """Per-layer transcoders that read the MLP's input, into a new folder."""
    folder.mkdir()
    for layer, one in layers.items():
        weights = {key: getattr(one, name) for key, name in NAMES.items()} | {"W_dec": one.decoder[:, 0]}
        saved = {key: weight.cpu().contiguous() for key, weight in weights.items() if weight is not None}
        save_file(saved, folder / f"layer_{layer}.safetensors")
    hooks = {"feature_input_hook": "mlp.hook_in", "feature_output_hook": "hook_mlp_out"}
    (folder / CONFIG).write_text(yaml.safe_dump({"model_kind": "transcoder_set", **hooks, **metadata}), "utf-8")


def _numbered(folder: Path, stem: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"{stem}_(\d+)\.safetensors", path.name) for path in folder.iterdir())
    if not (found := {int(match[1]): folder / match[0] for match in matches if match}):
        raise InputError(f"{folder} has a {CONFIG}, and no files such as {stem}_0.safetensors.")
    return found


def _layer_files(folder: Path, config: Mapping[str, Any]) -> dict[int, Path]:
    if not (listed := config.get("transcoders")):
        return _numbered(folder, "layer")
    if not all(".safetensors" in entry for entry in listed):
        raise InputError(
            f"{folder / CONFIG} lists transcoders that are not safetensors files, and no other kind is read. "
            "circuit-tracer's save_transcoders_to_cache converts them: give the folder that it writes."
        )
    return dict(enumerate(hub.file(entry) if entry.startswith("hf://") else folder / entry for entry in listed))


def _per_layer(tensors: dict[str, Any]) -> dict[str, Any]:
    """Gemma Scope 2's files, which a configuration may list, have other names and transposed matrices."""
    for theirs, name in (("w_enc", "W_enc"), ("affine_skip_connection", "W_skip")):
        if theirs in tensors:
            tensors[name] = tensors.pop(theirs).T
    return {"W_dec" if key == "w_dec" else key: tensor for key, tensor in tensors.items()}


def _transcoder(tensors: dict[str, Any], config: Mapping[str, Any], path: Path) -> Transcoder:
    k = int(tensors.pop("k")[:]) if "k" in tensors else None
    if config.get("activation") == "topk" and (k := config.get("k") or k) is None:
        raise InputError(f"{path} is of a top-k transcoder, and its {CONFIG} gives no k.")
    weights = {"activation_function.threshold" if key == "threshold" else key: w for key, w in tensors.items()}
    size = len(weights.get("b_enc", ()))
    if (threshold := weights.get(key := "activation_function.threshold")) is None:
        weights[key] = None if k is None else torch.full([size], -math.inf)  # its top-k keeps negative values too
    elif k is not None or config.get("activation") == "relu":
        raise InputError(f"{path} has thresholds, and its {CONFIG} names another activation function.")
    elif threshold.shape == (1,):
        weights[key] = threshold[:].expand(size)
    return assembled(weights, NAMES, path, k=k, reads=reads_of(config))
