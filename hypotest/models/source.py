"""A model before its weights are loaded: its configuration, tokenizer and identity."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from hypotest.errors import InputError
from hypotest.models.family import Family
from hypotest.record.fingerprint import files_digest, fingerprint

if TYPE_CHECKING:
    from hypotest.engine.engine import Engine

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
    files = sorted(Path(model).iterdir()) if Path(model).is_dir() else []
    stamps = [(file.resolve(), file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    key = (os.fspath(model), id(tokenizer), device, *map(type, families.values()), *stamps)
    _latest[:] = [_in_use.get(key) or ModelSource(os.fspath(model), families, tokenizer, device)]
    _in_use[key] = _latest[0]
    return _latest[0]


class ModelSource:
    """Everything here is cheap but `engine`, which loads the weights."""

    def __init__(self, model: Any, families: Mapping[str, Family], tokenizer: Any, device: str | None) -> None:
        import transformers

        self._model, self._tokenizer = model, tokenizer
        self.device = _device(device, model)
        if isinstance(model, str):
            self.name, self.config = model, _fetch(transformers.AutoConfig.from_pretrained, model, "model")
        elif isinstance(model, transformers.PreTrainedModel) and model.get_output_embeddings() is not None:
            self.name, self.config = model.name_or_path or type(model).__name__, model.config
        else:
            raise InputError(
                f"model is a hub name, a folder or a Hugging Face causal language model, not {type(model).__name__}."
            )
        if self.config.model_type not in families:
            raise InputError(
                f"{self.name} is a {self.config.model_type!r} model. The known families are {', '.join(families)}; "
                "a plugin can add one through the hypotest_families hook."
            )
        self.family = families[self.config.model_type]
        self.architecture = self.family.architecture(self.config)

    @property
    def revision(self) -> str | None:
        return getattr(self.config, "_commit_hash", None)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        given = self._tokenizer
        if given is not None and not isinstance(given, str | os.PathLike):
            return given
        if given is None and not isinstance(self._model, str) and not self._model.name_or_path:
            raise InputError("this model was not loaded from the hub or a folder, so pass its tokenizer as tokenizer=.")
        tokenizer = _fetch(AutoTokenizer.from_pretrained, os.fspath(given or self.name), "tokenizer")
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"{given or self.name} has no tokenizer files. Save one there, or pass tokenizer=.")
        return tokenizer

    @cached_property
    def weights(self) -> str:
        """A digest of the weights, which does not load them."""
        from transformers.utils import cached_file

        if not isinstance(self._model, str):
            return fingerprint(self._model.state_dict())
        folder = Path(cached_file(self.name, "config.json", revision=self.revision)).parent
        files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
        if not files and "engine" not in vars(self):  # not downloaded yet
            _ = self.engine
            return self.weights
        return files_digest(files)

    @cached_property
    def engine(self) -> Engine:
        import torch
        from transformers import AutoModelForCausalLM
        from transformers.utils import logging

        from hypotest.engine.engine import Engine

        model = self._model
        if isinstance(model, str):
            bars = logging.is_progress_bar_enabled()
            logging.disable_progress_bar()
            try:
                load = AutoModelForCausalLM.from_pretrained
                model = _fetch(lambda name: load(name, dtype=torch.float32, revision=self.revision), model, "weights")
            finally:
                if bars:
                    logging.enable_progress_bar()
        return Engine(model, self.family, self.architecture, self.device)


def _fetch(load: Callable[[str], Any], name: str, what: str) -> Any:
    try:
        return load(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"cannot load the {what} {name!r} from a folder or the hub: {cause}") from error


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
