"""A model before its weights are loaded: its configuration, tokenizer and identity."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from hypotest.core.digests import digest, files_digest
from hypotest.core.errors import InputError
from hypotest.models.checkpoint import Checkpoint, fetch
from hypotest.models.family import Family
from hypotest.models.revision import revision_of

if TYPE_CHECKING:
    from hypotest.backends.engine import Engine

_in_use: WeakValueDictionary[tuple[Any, ...], ModelSource] = WeakValueDictionary()
_latest: list[ModelSource] = []  # holds on to the last named model, so that a notebook loads it once


def open_model(
    model: Any, families: Mapping[str, Family], tokenizer: Any = None, device: str | None = None
) -> ModelSource:
    """The source for a hub name, a folder or a loaded model. A loaded one may have changed, so it is never reused."""
    if isinstance(model, ModelSource):
        return model
    if not isinstance(model, str | os.PathLike):
        return ModelSource(model, families, tokenizer, device)
    files = sorted(folder.iterdir()) if (folder := Path(model).expanduser()).is_dir() else []
    stamps = [(file.resolve(), file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    key = (os.fspath(model), id(tokenizer), device, *map(type, families.values()), *stamps)
    _latest[:] = [_in_use.get(key) or ModelSource(os.fspath(model), families, tokenizer, device)]
    _in_use[key] = _latest[0]
    return _latest[0]


def model_name(model: Any) -> str:
    """The hub name or the folder, and for a model that came from neither, its class."""
    if isinstance(model, ModelSource):
        return model.name
    return os.fspath(model) if isinstance(model, str | os.PathLike) else model.name_or_path or type(model).__name__


def open_tokenizer(model: Any, given: Any = None, revision: str | None = None) -> Any:
    """The tokenizer that is given, as an object or by name, or else the model's own at `revision`."""
    from transformers import AutoTokenizer

    if isinstance(model, ModelSource):
        return model.tokenizer
    if given is None and not isinstance(model, str | os.PathLike) and not model.name_or_path:
        raise InputError("this model was not loaded from the hub or a folder, so pass its tokenizer as tokenizer=.")
    tokenizer = given
    if given is None or isinstance(given, str | os.PathLike):
        name = os.fspath(given or model_name(model))
        tokenizer = fetch(AutoTokenizer.from_pretrained, name, "tokenizer", revision=None if given else revision)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"{name} has no tokenizer files. Save one there, or pass tokenizer=.")
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(
            f"positions need a fast Hugging Face tokenizer, which gives offsets, not {type(tokenizer).__name__}."
        )
    return tokenizer


class ModelSource:
    """Everything here is cheap but `engine`, which loads the weights."""

    def __init__(self, model: Any, families: Mapping[str, Family], tokenizer: Any, device: str | None) -> None:
        import transformers

        self._model, self._tokenizer = model, tokenizer
        self.device = _device(device, model)
        self._checkpoint = Checkpoint(model) if isinstance(model, str) else None
        if self._checkpoint:
            self.name, self.config = model, self._checkpoint.config
        elif isinstance(model, transformers.PreTrainedModel) and model.get_output_embeddings() is not None:
            self.name, self.config = model_name(model), model.config
            if any(weight.is_meta for weight in model.parameters()):
                raise InputError(f"{self.name} has weights on the meta device. Load it whole, without offloading.")
        else:
            raise InputError(
                f"model is a hub name, a folder or a Hugging Face causal language model, not {type(model).__name__}."
            )
        if getattr(self.config, "quantization_config", None):
            raise InputError(f"{self.name} is quantised, and hypotest computes in fp32. Use the original checkpoint.")
        if self.config.model_type not in families:
            raise InputError(
                f"{self.name} is a {self.config.model_type!r} model. The known families are {', '.join(families)}; "
                "a plugin can add one through the hypotest_families hook."
            )
        self.family = families[self.config.model_type]
        self.architecture = self.family.architecture(self.config)

    @cached_property
    def revision(self) -> str | None:
        """The hub commit that the weights are from, if that can be known."""
        return self._checkpoint.revision if self._checkpoint else revision_of(self._model)

    @cached_property
    def tokenizer(self) -> Any:
        return open_tokenizer(self._model, self._tokenizer, self._checkpoint.revision if self._checkpoint else None)

    @cached_property
    def weights(self) -> str:
        """A digest of the weights, which loads them only if they are yet to be downloaded."""
        if self._checkpoint is None:
            return digest(dict(self._model.state_dict())).key
        if not self._checkpoint.files():
            _ = self.engine
        if not (files := self._checkpoint.files()):
            raise InputError(f"cannot find the files that hold the weights of {self.name}.")
        return files_digest(files)

    @cached_property
    def engine(self) -> Engine:
        from hypotest.backends.engine import Engine

        model = self._checkpoint.load() if self._checkpoint else self._model
        return Engine(model, self.family, self.architecture, self.device)


def _device(requested: str | None, model: Any) -> str:
    """CUDA where there is one, else the CPU; a loaded model stays where it is. MPS is used only on request."""
    import torch

    if requested is None:
        held = getattr(model, "device", None)
        if held is not None:
            return str(held) if held.type == "cuda" else "cpu"
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(1, device=requested)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {requested!r}: {str(error).splitlines()[0]}") from error
    return str(requested)
