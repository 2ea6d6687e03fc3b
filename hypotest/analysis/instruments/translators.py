"""A tuned lens's translators, and their files in the tuned-lens library's format: config.json and params.pt."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.core.errors import InputError, located
from hypotest.core.input_files import json_values, read_text, reading
from hypotest.core.record_files import write_atomically
from hypotest.lab.lab import Lab
from hypotest.models.names import short_name

CONFIG, PARAMETERS, KIND = "config.json", "params.pt", "linear_tuned_lens"
HASH_KEYS = ("unembed_hash", "unemebd_hash")  # the library's early releases wrote the second
PRINTING: dict[str, Any] = {  # NumPy's defaults, but for the precision
    **{"precision": 1, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "suppress": False},
    **{"sign": "-", "floatmode": "maxprec", "legacy": False},
}


@dataclass(frozen=True)
class Translators:
    """For each block, a weight [width, width] and a bias [width]. With none, this is the logit lens."""

    layers: list[tuple[Tensor, Tensor]]

    def apply(self, layer: int, stream: Tensor) -> Tensor:
        """The stream that enters the block, moved towards the final one. The final stream stays as it is."""
        if layer >= len(self.layers):
            return stream
        return stream + functional.linear(stream, *(tensor.to(stream) for tensor in self.layers[layer]))

    @classmethod
    def read(cls, folder: str | PathLike[str], lab: Lab) -> Translators:
        width, layers = lab.architecture.width, lab.architecture.layers
        config, path = _config(Path(folder) / CONFIG), Path(folder) / PARAMETERS
        if (sizes := (config.get("num_hidden_layers"), config.get("d_model"))) != (layers, width):
            raise InputError(
                f"{folder} is not a tuned lens for {lab.model.name}, which has {layers} layers of width {width}: its "
                f"{CONFIG} gives num_hidden_layers {sizes[0]} and d_model {sizes[1]}."
            )
        fitted_on = str(config.get("base_model_name_or_path") or lab.model.name)
        if short_name(fitted_on) != short_name(lab.model.name):
            raise InputError(
                f"{folder} is a tuned lens for {fitted_on}, not for {lab.model.name}. To use it all the same, change "
                f"base_model_name_or_path in its {CONFIG}."
            )
        for key in HASH_KEYS:
            if config.get(key) and config[key] not in _hashes(lab):
                raise InputError(
                    f"{folder} was fitted on other weights than those of {lab.model.name}, such as another "
                    f"checkpoint's, or a rounded or folded copy: its {key} differs. To use it all the same, set {key} "
                    f"to null in its {CONFIG}."
                )
        state = _state(path)
        if not config.get("bias", True):
            state |= {f"{layer}.bias": torch.zeros(width) for layer in range(layers)}

        def tensor(key: str, *shape: int) -> Tensor:
            found = state.get(key)
            if not isinstance(found, Tensor) or found.shape != shape or not found.isfinite().all():
                raise InputError(f"{path}: {key} must be a tensor {list(shape)} of finite numbers.")
            return found.detach().float()

        return cls([(tensor(f"{i}.weight", width, width), tensor(f"{i}.bias", width)) for i in range(layers)])

    def write(self, folder: Path, lab: Lab) -> None:
        config = {
            "base_model_name_or_path": lab.model.name,
            "d_model": lab.architecture.width,
            "num_hidden_layers": len(self.layers),
            "bias": True,
            "base_model_revision": lab.model.revision,
            "unembed_hash": next(_hashes(lab)),
            "lens_type": KIND,
        }
        state: dict[str, Tensor] = {}
        for index, (weight, bias) in enumerate(self.layers):
            state |= {f"{index}.weight": weight.detach().cpu(), f"{index}.bias": bias.detach().cpu()}
        torch.save(state, buffer := io.BytesIO())
        write_atomically(folder / PARAMETERS, buffer.getvalue())
        write_atomically(folder / CONFIG, json.dumps(config, indent=2) + "\n")


def _hashes(lab: Lab) -> Iterator[str]:
    """The library's hash is of the unembedding as NumPy prints it, so it varies with the type that the model was in."""
    weight, single, half = lab.weights("logits").tokens.cpu(), torch.float32, torch.float16
    for loaded, printed in ((single, single), (half, single), (torch.bfloat16, single), (half, half)):
        with np.printoptions(**PRINTING):
            text = str(weight.to(loaded).to(printed).numpy())
        yield hashlib.sha256(text.encode()).hexdigest()


def _config(path: Path) -> dict[str, Any]:
    with reading(path, megabytes=1):
        text = read_text(path)
    with located(str(path)):
        config = next(json_values(text), (0, None))[1]
        if not isinstance(config, dict) or config.get("lens_type", KIND) != KIND:
            raise InputError(f"a tuned lens's configuration is a JSON object whose lens_type is {KIND}.")
    return config


def _state(path: Path) -> dict[str, Any]:
    with reading(path, megabytes=50_000), path.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can make the loader raise almost anything
            raise InputError(
                f"{path} is damaged, or holds objects other than tensors, which are never loaded."
            ) from error
    if not isinstance(state, dict):
        raise InputError(f"{path} must map names such as 0.weight to tensors, but holds a {type(state).__name__}.")
    return state
