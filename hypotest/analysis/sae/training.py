"""Small SAEs, trained on a lab's prompts and cached."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from hypotest.analysis.sae.attached import attach
from hypotest.analysis.sae.config import check_site, hook_name, width_of
from hypotest.analysis.sae.loading import require_sae_lens
from hypotest.analysis.sae.quality import Fidelity, fidelity
from hypotest.analysis.sae.recipe import Recipe, fit
from hypotest.analysis.sae.tokens import tokens_at_each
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
    site: Site | None = None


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
    seen, tested = held_out(lab)
    folders = _folders(seen, site, recipes)
    return [
        Fit(made.level, folder, fidelity(attach(tested, folder, site), tested), site)
        for made, folder in zip(recipes, folders, strict=True)
    ]


def held_out(lab: Lab) -> tuple[Lab, Lab]:
    """The rows to train on, and the last ones, for measuring fidelity."""
    if not (held := min(HELD_OUT, len(lab) // 5)):
        raise InputError(f"training needs at least 5 prompts or passages of text, and there are {len(lab)}.")
    return lab.select(lab.rows[:-held]), lab.select(lab.rows[-held:])


class TrainingData:
    """The values at some sites of one position, on a lab's clean and corrupt prompts. They are read when needed."""

    def __init__(self, lab: Lab, sites: Sequence[Site]) -> None:
        require_sae_lens()
        self.lab, self.sites = lab, sites
        self._encoded = [lab.prompts.encoded[row] for row in lab.rows]
        differ = any(row.prompts["clean"] != row.prompts["corrupt"] for row in self._encoded)
        self._columns = ["clean", "corrupt"] if differ else ["clean"]
        starts = {row.bos for row in lab.prompts.encoded}
        self.bos = starts.pop() if len(starts) == 1 else None
        tokens = sum(int(lab.mask(sites[0].at, on).sum()) for on in self._columns)
        if (size := 4 * tokens * sum(width_of(site, lab.architecture) for site in sites) / 10**9) > MOST_GIGABYTES:
            raise InputError(
                f"the {tokens:,} tokens take {size:.1f} GB, and the limit is {MOST_GIGABYTES}. Use fewer, or train "
                "with SAELens or sparsify itself and load its folder."
            )

    @cached_property
    def values(self) -> list[Tensor]:
        """[tokens, width] for each site."""
        read = [tokens_at_each(part, self.sites, on) for part in self.lab.chunks() for on in self._columns]
        columns = [[chunk[index].values for chunk in read] for index in range(len(self.sites))]
        del read
        return [torch.cat(columns.pop(0)) for _ in self.sites]  # each site's pieces are freed once it is joined

    def folder(self, settings: str, code: Sequence[str], save: Callable[[Path], object]) -> Path:
        """The folder that `save` writes, once and atomically. It is named by a hash of all that it depends on."""
        model, here = self.lab.model, Path(__file__).parent
        source = files_digest(here / name for name in code), versions().get("sae-lens")
        data = model.weights, model.dtype, short_name(model.name), repr(self._encoded), list(map(str, self.sites))
        if not (folder := home() / "saes" / digest([data, source, settings]).key[:16]).exists():
            with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                if not folder.exists():
                    save(Path(draft, "sae"))
                    Path(draft, "sae").rename(folder)
        return folder


def _folders(lab: Lab, site: Site, recipes: Sequence[Recipe]) -> list[Path]:
    lab.architecture.check(site)
    check_site(site)
    data = TrainingData(lab, [site])

    def save(recipe: Recipe, folder: Path) -> None:
        fit(recipe, data.values[0], _metadata(lab.model.name, site, data.bos)).save_inference_model(folder)

    return [data.folder(repr(recipe), ["recipe.py"], partial(save, recipe)) for recipe in recipes]


def _metadata(model: str, site: Site, bos: bool | None) -> dict[str, Any]:
    head = {"hook_head_index": site.head} if site.kind == "head" else {}
    return {"model_name": model, "hook_name": hook_name(site), "prepend_bos": bos, **head}
