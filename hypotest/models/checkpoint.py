"""A checkpoint in a folder or on the hub: its files, its commit, and the model in it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hypotest.core.errors import InputError
from hypotest.models.failures import check_folder, explained

# In the order in which transformers looks for them.
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def fetch(load: Callable[..., Any], name: str, what: str, **options: Any) -> Any:
    check_folder(name, what)
    try:
        return load(str(Path(name).expanduser()) if name.startswith("~") else name, **options)
    except Exception as error:  # a damaged file can make a loader raise almost anything
        raise explained(error, name, what) from error


def weight_files(folder: Path, config: Any) -> list[Path]:
    """The files that hold the weights, or none until they are all there."""
    names = [name for name in (getattr(config, "transformers_weights", None), *WEIGHTS) if name]
    files = [folder / name for name in names if (folder / name).is_file()][:1]
    if files and files[0].suffix == ".json":
        shards = fetch(lambda _: json.loads(files[0].read_bytes())["weight_map"], str(folder), "weights")
        files = [folder / name for name in sorted(set(shards.values()))]
    return files if all(file.is_file() for file in files) else []


class Checkpoint:
    """`revision` is the hub commit from which the configuration came. All else is taken from the same one."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        from transformers import AutoConfig
        from transformers.utils.hub import cached_file, extract_commit_hash

        self.name, self.config = name, fetch(AutoConfig.from_pretrained, name, "model", revision=revision)
        path = fetch(cached_file, name, "model", filename="config.json", revision=revision, local_files_only=True)
        self._folder, self.revision = Path(path).parent, extract_commit_hash(path, None)

    def files(self) -> list[Path]:
        return weight_files(self._folder, self.config)

    def skeleton(self) -> Any:
        """The model's modules, without weights."""
        import torch
        from transformers import AutoModelForCausalLM

        with torch.device("meta"):
            return fetch(lambda _: AutoModelForCausalLM.from_config(self.config), self.name, "model")

    def load(self, dtype: str) -> Any:
        from transformers import AutoModelForCausalLM
        from transformers.utils import logging

        bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            options: dict[str, Any] = {"dtype": dtype, "attn_implementation": "eager", "use_kernels": False}
            options |= {"revision": self.revision, "output_loading_info": True}
            model, report = fetch(AutoModelForCausalLM.from_pretrained, self.name, "weights", **options)
        finally:
            if bars:
                logging.enable_progress_bar()
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"{self.name} is not a whole causal language model: it lacks {len(missing)} of the weights, such as "
                f"{missing[0]}, which would be random."
            )
        if getattr(model, "peft_config", None):
            raise InputError(f"{self.name} holds an adapter. Merge it into the weights (merge_and_unload), and save.")
        return model
