"""A model before its weights are loaded: its configuration, tokenizer and identity."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from hypotest.core.digests import digest, files_digest
from hypotest.core.errors import InputError, choose
from hypotest.models.checkpoint import Checkpoint, fetch
from hypotest.models.family import Family, architecture_of
from hypotest.models.revision import revision_of

DTYPES = ("float32", "bfloat16", "float16")
BACKENDS = ("auto", "packed", "trace")

_in_use: WeakValueDictionary[tuple[Any, ...], ModelSource] = WeakValueDictionary()
_latest: list[ModelSource] = []  # holds on to the last named model, so that a notebook loads it once


def open_model(
    model: Any,
    families: Mapping[str, Family],
    tokenizer: Any = None,
    device: str | None = None,
    revision: str | None = None,
    dtype: Any = None,
    backend: str = "auto",
) -> ModelSource:
    """The source for a hub name, a folder or a loaded model. A loaded one may have changed, so it is never reused."""
    if isinstance(model, ModelSource):
        return model
    model, tokenizer = _unwrapped(model), _wrapped_tokenizer(model, tokenizer)
    model, revision = _split_revision(model, revision)
    choose("dtype", dtype := str(dtype or "float32").removeprefix("torch."), DTYPES)
    choose("backend", backend, BACKENDS)
    options = tokenizer, device, revision, dtype, backend
    if not isinstance(model, str):
        return ModelSource(model, families, *options)
    files = sorted(folder.iterdir()) if (folder := Path(model).expanduser()).is_dir() else []
    stamps = [(file.resolve(), file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    key = (model, id(tokenizer), *options[1:], *map(repr, families.values()), *stamps)
    _latest[:] = [_in_use.get(key) or ModelSource(model, families, *options)]
    _in_use[key] = _latest[0]
    return _latest[0]


def release_others(source: ModelSource) -> None:
    """Free the weights of any other model that is held only for having been opened last."""
    _latest[:] = [latest for latest in _latest if latest is source]
    gc.collect()


def _unwrapped(model: Any) -> Any:
    """The model inside an nnsight wrapper, or a path as text."""
    if not _is_wrapper(model):
        return os.fspath(model) if isinstance(model, os.PathLike) else model
    if model._edits:
        raise InputError("the nnsight model has lasting edits, which hypotest would not run. Make them with ht.Trace.")
    return model._module


def _is_wrapper(model: Any) -> bool:
    return "nnsight" in sys.modules and isinstance(model, sys.modules["nnsight"].Envoy)


def _wrapped_tokenizer(model: Any, given: Any) -> Any:
    return getattr(model, "tokenizer", None) if given is None and _is_wrapper(model) else given


def _split_revision(model: Any, revision: str | None = None) -> tuple[Any, str | None]:
    """`name@revision` as its two parts."""
    on_hub = isinstance(model, str) and not Path(model).expanduser().exists()
    if on_hub and "@" in model:
        model, _, named = model.partition("@")
        if revision not in (None, named):
            raise InputError(f"the model names the revision {named!r}, and revision is {revision!r}. Keep one.")
        return _split_revision(model, named)
    if revision is not None and not on_hub:
        raise InputError(f"revision {revision!r} is for a model on the hub, and this is a folder or a loaded model.")
    if revision is not None and not (isinstance(revision, str) and revision):
        raise InputError(f"revision is the name of a branch, a tag or a commit, such as 'step1000', not {revision!r}.")
    return model, revision


def model_name(model: Any) -> str:
    """The hub name or the folder, and for a model that came from neither, its class."""
    if isinstance(model, ModelSource):
        return model.name
    model, _ = _split_revision(_unwrapped(model))
    return model if isinstance(model, str) else model.name_or_path or type(model).__name__


def open_tokenizer(model: Any, given: Any = None, revision: str | None = None) -> Any:
    """The tokenizer that is given, as an object or by name, or else the model's own at `revision`."""
    from transformers import AutoTokenizer

    if isinstance(model, ModelSource):
        return model.tokenizer
    given = _wrapped_tokenizer(model, given)
    model, named = _split_revision(_unwrapped(model))
    if given is None and not isinstance(model, str) and not model.name_or_path:
        raise InputError("this model was not loaded from the hub or a folder, so pass its tokenizer as tokenizer=.")
    tokenizer = given
    if given is None or isinstance(given, str | os.PathLike):
        name = os.fspath(given or model_name(model))
        revision = None if given else revision or named
        tokenizer = fetch(AutoTokenizer.from_pretrained, name, "tokenizer", revision=revision)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"{name} has no tokenizer files. Save one there, or pass tokenizer=.")
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(
            f"positions need a fast Hugging Face tokenizer, which gives offsets, not {type(tokenizer).__name__}."
        )
    return tokenizer


class ModelSource:
    """Everything here is cheap but `loaded`, which holds the weights.

    `backend` serves the ordinary runs, for the `backend_reason`. Unless that is `requested_backend`, trace serves any
    run that packed cannot.
    """

    def __init__(
        self,
        model: Any,
        families: Mapping[str, Family],
        tokenizer: Any,
        device: str | None,
        revision: str | None = None,
        dtype: str = "float32",
        backend: str = "auto",
    ) -> None:
        import transformers

        self._model, self._tokenizer = model, tokenizer
        self.requested_revision, self.dtype, self.requested_backend = revision, dtype, backend
        self.device = _device(device, model)
        self._checkpoint = Checkpoint(model, revision) if isinstance(model, str) else None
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
            raise InputError(f"{self.name} is quantised. Use the original checkpoint, with dtype='bfloat16' if large.")
        if self.config.is_encoder_decoder or (
            self._checkpoint and type(self.config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        ):
            raise InputError(f"{self.name} is a {self.config.model_type!r} model, not a causal language model.")
        self.family = families.get(self.config.model_type)
        self.architecture = architecture_of(self.config, self.family)
        self.backend, self.backend_reason = "packed", "the family has it"
        if backend == "trace":
            self.backend, self.backend_reason = "trace", "it was asked for"
        elif obstacle := self._obstacle():
            self.leave_packed(obstacle)

    def _obstacle(self) -> str | None:
        """Why packed cannot run this model."""
        from hypotest.models.layers import foreign_layer

        if self.family is None:
            return f"{self.config.model_type} is not a known family"
        if not self.family.packed:
            return f"packed does not run {self.config.model_type} models"
        return None if self._checkpoint else foreign_layer(self._model, self.family)

    def leave_packed(self, reason: str) -> None:
        if self.requested_backend == "packed":
            raise InputError(f"backend='packed' cannot run {self.name}: {reason}. Leave backend out.")
        self.backend, self.backend_reason = "trace", reason

    @cached_property
    def module_paths(self) -> list[str]:
        model = self._checkpoint.skeleton() if self._checkpoint else self._model
        return [path for path, _ in model.named_modules() if path]

    @cached_property
    def revision(self) -> str | None:
        """The hub commit that the weights are from, if that can be known."""
        return self._checkpoint.revision if self._checkpoint else revision_of(self._model)

    @cached_property
    def tokenizer(self) -> Any:
        return open_tokenizer(self._model, self._tokenizer, self._checkpoint.revision if self._checkpoint else None)

    @cached_property
    def end_tokens(self) -> list[int]:
        """Those at which Hugging Face's `generate` stops."""
        given = getattr(getattr(self.loaded, "generation_config", None), "eos_token_id", None)
        return [] if given is None else [given] if isinstance(given, int) else list(given)

    @cached_property
    def weights(self) -> str:
        """A digest of the weights, which loads them only if they are yet to be downloaded."""
        if self._checkpoint is None:
            return digest(dict(self._model.state_dict())).key
        if not self._checkpoint.files():
            _ = self.loaded
        if not (files := self._checkpoint.files()):
            raise InputError(f"cannot find the files that hold the weights of {self.name}.")
        return files_digest(files)

    @cached_property
    def loaded(self) -> Any:
        """A private copy of the model, on the device and in the type that were asked for."""
        import torch

        from hypotest.models.copies import private_copy

        model = self._checkpoint.load(self.dtype) if self._checkpoint else self._model
        unknown = not self._checkpoint and self.family is None  # it may write to its weights as it runs, as RWKV does
        return private_copy(model, self.device, getattr(torch, self.dtype), clone=unknown)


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
