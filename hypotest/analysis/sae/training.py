"""Small SAEs, trained on a lab's prompts and cached."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from hypotest.analysis.sae import recipe as recipe_module
from hypotest.analysis.sae.attached import attach
from hypotest.analysis.sae.config import check_site, hook_name
from hypotest.analysis.sae.loading import require_sae_lens
from hypotest.analysis.sae.quality import Fidelity, fidelity
from hypotest.analysis.sae.recipe import Recipe, fit
from hypotest.analysis.sae.tokens import tokens_at
from hypotest.core.digests import digest, files_digest
from hypotest.core.errors import InputError
from hypotest.core.record_files import home, versions
from hypotest.core.sites import Site, parse_site
from hypotest.data.task import Task
from hypotest.lab.lab import Lab
from hypotest.models.names import short_name
from hypotest.models.source import model_name

HELD_OUT = 64  # at most this many rows, and a fifth of all, are kept for measuring fidelity
MOST_GIGABYTES = 2


@dataclass(frozen=True)
class Fit:
    """One point of the curve of fidelity against L0."""

    sparsity: float
    folder: Path
    fidelity: Fidelity


@dataclass(frozen=True, eq=False)
class Trained(Recipe, os.PathLike):
    """The folder of an SAE that is trained on all the task's rows when it is first opened, and not before."""

    model: Any
    task: Task
    site: str | Site
    tokenizer: Any = None

    def __fspath__(self) -> str:
        recipe = Recipe(**{field.name: getattr(self, field.name) for field in fields(Recipe)})
        lab = Lab(self.model, self.task, tokenizer=self.tokenizer, metric="negative_kl")
        return os.fspath(_folders(lab, parse_site(self.site), [recipe])[0])

    def __str__(self) -> str:
        return f"{self.architecture} ({self.features} features, sparsity {self.level:g}) trained on {self.task.name}"

    @property
    def planned(self) -> dict[str, Any]:
        """Its configuration, as far as that is known before training."""
        bos = self.task.bos or None  # without it, the prompts may still have one typed in
        return {"d_sae": self.features, **_metadata(model_name(self.model), parse_site(self.site), bos)}


def train(lab: Lab, site: str | Site, sparsities: Sequence[float | None] = (None,), **recipe: Any) -> list[Fit]:
    """One SAE for each sparsity, with its fidelity on the lab's last rows, which are held out. See `Recipe`."""
    site, recipes = parse_site(site), [Recipe(sparsity=sparsity, **recipe) for sparsity in dict.fromkeys(sparsities)]
    if not (held := min(HELD_OUT, len(lab) // 5)):
        raise InputError(f"training needs at least 5 prompts or passages of text, and there are {len(lab)}.")
    folders, tested = _folders(lab.select(lab.rows[:-held]), site, recipes), lab.select(lab.rows[-held:])
    return [
        Fit(made.level, folder, fidelity(attach(tested, folder, site), tested))
        for made, folder in zip(recipes, folders, strict=True)
    ]


def _folders(lab: Lab, site: Site, recipes: Sequence[Recipe]) -> list[Path]:
    """Each recipe's folder, trained if need be. It is named by a hash of its inputs, and is written atomically."""
    require_sae_lens()
    lab.architecture.check(site)
    check_site(site)
    encoded = [lab.prompts.encoded[row] for row in lab.rows]
    columns = (
        ["clean", "corrupt"] if any(row.prompts["clean"] != row.prompts["corrupt"] for row in encoded) else ["clean"]
    )
    tokens = sum(int(lab.mask(site.at, on).sum()) for on in columns)
    if (size := 4 * tokens * lab.architecture.width / 10**9) > MOST_GIGABYTES:
        raise InputError(
            f"the {tokens:,} tokens take {size:.1f} GB, and the limit is {MOST_GIGABYTES}. Use fewer, or train with "
            "SAELens itself and load its folder."
        )
    code = files_digest([Path(recipe_module.__file__)]), versions().get("sae-lens")
    data = lab.model.weights, lab.model.dtype, short_name(lab.model.name), repr(encoded), str(site), code
    starts = {row.bos for row in lab.prompts.encoded}
    metadata = _metadata(lab.model.name, site, starts.pop() if len(starts) == 1 else None)

    @cache
    def values() -> Tensor:
        return torch.cat([tokens_at(part, site, on).values for part in lab.chunks() for on in columns])

    folders = [home() / "saes" / digest([data, repr(recipe)]).key[:16] for recipe in recipes]
    for recipe, folder in zip(recipes, folders, strict=True):
        if not folder.exists():
            with FileLock(folder.with_suffix(".lock")):
                if not folder.exists():
                    _save(fit(recipe, values(), metadata), folder)
    return folders


def _metadata(model: str, site: Site, bos: bool | None) -> dict[str, Any]:
    return {"model_name": model, "hook_name": hook_name(site), "prepend_bos": bos}


def _save(sae: Any, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
        sae.save_inference_model(Path(draft, "sae"))
        Path(draft, "sae").rename(folder)
