"""Tensors that stay in a safetensors file until they are indexed, and the settings files beside them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors import SafetensorError, safe_open
from torch import Tensor

from hypotest.core.errors import InputError
from hypotest.core.input_files import read_text, reading


@dataclass(frozen=True)
class Stored:
    """Indexing by a list of rows reads those alone, and gives them in fp32."""

    path: str
    key: str
    shape: tuple[int, ...]
    stamp: tuple[int, int]
    transposed: bool = False

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: list[int] | slice) -> Tensor:
        with _opened(Path(self.path)) as file:
            if _stamp(Path(self.path)) != self.stamp:
                raise InputError(f"{self.path} has changed since it was loaded. Load it again.")
            mapped = file.get_tensor(self.key)  # mapped into memory, and not yet read
            found = (mapped.T if self.transposed else mapped).reshape(self.shape)[rows]
            found = found.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        if not found.sum(dtype=torch.float32).isfinite():
            raise InputError(f"{self.path}: {self.key} holds NaN or infinite values.")
        return found

    @property
    def T(self) -> "Stored":
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed)

    def unsqueeze(self, axis: int) -> "Stored":
        return replace(self, shape=(*self.shape[:axis], 1, *self.shape[axis:]))


def tensors_in(path: Path) -> dict[str, Stored]:
    """From the file's header. A scalar is given as a vector of one number."""
    if path.suffix != ".safetensors":
        raise InputError(f"{path} is not a safetensors file, and no other kind is read.")
    with _opened(path) as file:
        shapes = {key: tuple(file.get_slice(key).get_shape()) or (1,) for key in list(file.keys())}
        return {key: Stored(str(path.absolute()), key, shape, _stamp(path)) for key, shape in shapes.items()}


def settings_in(path: Path) -> dict[str, Any]:
    """A JSON or YAML file of settings."""
    with reading(path, megabytes=10):
        text = read_text(path)
    kind = "YAML" if path.suffix == ".yaml" else "JSON"
    try:
        settings = yaml.safe_load(text) if kind == "YAML" else json.loads(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not {kind}: {' '.join(str(error).split())[:200]}.") from error
    if not isinstance(settings, dict) or not isinstance(settings.get("metadata") or {}, dict):
        raise InputError(f"{path} is not a configuration: it does not map names to settings.")
    return settings


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path}.") from error
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path} as safetensors, so it may be cut short or a pointer: {error}") from error


def _stamp(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns
