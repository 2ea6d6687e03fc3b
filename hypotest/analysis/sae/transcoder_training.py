"""Small per-layer transcoders, trained on a lab's prompts and cached."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar

from hypotest.analysis.sae import circuit_tracer
from hypotest.analysis.sae.attached_transcoder import attach_transcoder, mlp_inputs, stream_before
from hypotest.analysis.sae.quality import fidelity
from hypotest.analysis.sae.recipe import Recipe
from hypotest.analysis.sae.training import Fit, TrainingData, held_out
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.record_files import home
from hypotest.core.sites import Site, parse_position
from hypotest.data.task import Task
from hypotest.lab.lab import Lab
from hypotest.models.source import model_name

ChosenLayers = int | Iterable[int] | None  # None is all
CODE = ("recipe.py", "transcoder_fit.py")


@dataclass(frozen=True, kw_only=True)
class TranscoderRecipe(Recipe):
    """`sparsity` is the mean number of active features on a token. `at` trains on one position's tokens alone."""

    steps: int = 200
    skip: bool = False
    at: str | int | None = None
    learning_rate: ClassVar[float] = 1e-3  # at twice this, training amplifies rounding errors

    def __post_init__(self) -> None:
        if self.architecture != "topk":
            raise InputError("transcoders have one architecture: they train with batch top-k, and save as JumpReLU.")
        super().__post_init__()
        object.__setattr__(self, "at", None if self.at is None else parse_position(self.at))


@dataclass(frozen=True, eq=False)
class TrainedTranscoders(TranscoderRecipe, os.PathLike):
    """The folder of transcoders that are trained on all the task's rows when it is first opened, and not before."""

    model: Any
    task: Task
    layers: ChosenLayers = None
    tokenizer: Any = None
    _found: dict[Path, Path] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layers", _listed(self.layers))

    def __fspath__(self) -> str:
        if (store := home().absolute()) not in self._found or not self._found[store].exists():
            recipe = TranscoderRecipe(**{one.name: getattr(self, one.name) for one in fields(TranscoderRecipe)})
            lab = Lab(self.model, self.task, tokenizer=self.tokenizer, metric="negative_kl")
            self._found[store] = _folders(lab, self.layers, [recipe])[0].absolute()
        return os.fspath(self._found[store])

    def __str__(self) -> str:
        kind = "skip transcoders" if self.skip else "transcoders"
        place = f" at {self.at}" if self.at else ""
        return f"{kind} ({self.features} features, sparsity {self.level:g}) trained on {self.task.name}{place}"

    @property
    def planned(self) -> dict[str, Any]:
        """Their configuration, as far as that is known before training."""
        bos = self.task.bos or None  # without it, the prompts may still have one typed in
        sizes = dict.fromkeys(_listed(self.layers) or (), self.features)
        return {
            "model_name": model_name(self.model),
            "prepend_bos": bos,
            "at": Site("mlp").placed(self.at).at,
            "layers": sizes,
            "d_sae": self.features,
        }


def train_transcoders(
    lab: Lab, layers: ChosenLayers = None, sparsities: Sequence[float | None] = (None,), **recipe: Any
) -> list[Fit]:
    """A folder for each sparsity, with each layer's fidelity on the lab's last rows, which are held out."""
    recipes = [TranscoderRecipe(sparsity=sparsity, **recipe) for sparsity in dict.fromkeys(sparsities)]
    (seen, tested), layers = held_out(lab), _listed(layers)
    return [
        Fit(made.level, folder, fidelity(attach_transcoder(tested, folder, site), tested), site)
        for made, folder in zip(recipes, _folders(seen, layers, recipes), strict=True)
        for site in _mlps(layers, made, lab.architecture)
    ]


def _listed(layers: Any) -> tuple[int, ...] | None:
    listed = list(layers) if isinstance(layers, Iterable) else [layers]
    if layers is not None and not (listed and all(isinstance(one, Integral) and int(one) >= 0 for one in listed)):
        raise InputError(f"layers is a layer's number, a list of them, or None for all; not {layers!r:.60}.")
    return None if layers is None else tuple(sorted(set(map(int, listed))))


def _mlps(layers: ChosenLayers, recipe: TranscoderRecipe, architecture: Architecture) -> list[Site]:
    sites = [Site("mlp", layer).placed(recipe.at) for layer in _listed(layers) or range(architecture.layers)]
    return list(architecture.expand(sites))


def _folders(lab: Lab, layers: ChosenLayers, recipes: Sequence[TranscoderRecipe]) -> list[Path]:
    mlps = _mlps(layers, recipes[0], lab.architecture)
    data = TrainingData(lab, [site for mlp in mlps for site in (stream_before(mlp, lab.architecture), mlp)])
    metadata = {"model_name": lab.model.name, "n_layers": lab.architecture.layers, "prepend_bos": data.bos}
    metadata["at"] = mlps[0].at

    def save(recipe: TranscoderRecipe, folder: Path) -> None:
        from hypotest.analysis.sae.transcoder_fit import fit_transcoder

        trained = {}
        for mlp, stream, outputs in zip(mlps, data.values[::2], data.values[1::2], strict=True):
            inputs = mlp_inputs(stream, lab.weights(mlp.component).norm)
            trained[mlp.layer] = fit_transcoder(recipe, inputs, outputs, recipe.skip)
        circuit_tracer.write(trained, metadata, folder)

    return [data.folder(repr(recipe), CODE, partial(save, recipe)) for recipe in recipes]
