"""What SAELens's listing says of published SAEs. Nothing is downloaded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from hypotest.analysis.sae.config import setting, site_of_hook
from hypotest.core.errors import InputError, choose, unknown
from hypotest.core.sites import Site, parse_site
from hypotest.models.names import short_name

_HOOK_IN_ID = re.compile(r"blocks\.\d+\.(?:attn\.|mlp\.)?hook(?:_[a-z]+)+")


@dataclass(frozen=True)
class Release:
    """A published SAE, by SAELens's names. Without `id`, it is the release's SAE for the site where it is used."""

    name: str
    id: str | None = None

    @property
    def label(self) -> str:
        return f"{self.name} {self.id or ''}".strip()


def listing() -> Mapping[str, Any]:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return get_pretrained_saes_directory()


def resolved(release: Release, site: str | Site | None) -> Release:
    """The release with its id filled in.

    A hub repository's name is replaced by the release's listed name, since SAELens applies input scaling only by that.
    """
    releases = listing()
    if release.name not in releases:
        in_repository = [entry for entry in releases.values() if entry.repo_id == release.name]
        for entry in in_repository:
            for name, path in entry.saes_map.items():
                if release.id in (name, path):
                    return Release(entry.release, name)
        if release.id and "/" in release.name:
            return release
        if in_repository:
            names = " or ".join(repr(entry.release) for entry in in_repository)
            raise InputError(f"{release.name} is a hub repository. Type the name of its release: {names}.")
        if "/" in release.name:
            raise InputError(
                f"there is no folder {Path(release.name).absolute()}. If it is a hub repository, name the SAE's folder "
                f"in it too: ht.sae.Release({release.name!r}, FOLDER), or --id FOLDER."
            )
        nearest = str(unknown("SAELens release", release.name, releases)).partition(" The choices")[0]
        raise InputError(f"there is no folder {release.name}, and it is an {nearest}")
    ids = list(releases[release.name].saes_map)
    if release.id is not None:
        choose(f"id in {release.name}:", release.id, ids)
        return release
    wanted = None if site is None else parse_site(site).component
    if len(found := [name for name in ids if wanted and site_of_hook(name) == wanted]) != 1:
        raise InputError(
            f"the ids of {release.name} do not single out an SAE for {wanted or 'an unnamed site'}. Name one, as in "
            f"ht.sae.Release({release.name!r}, {ids[0]!r})."
        )
    return Release(release.name, found[0])


def listed_config(release: Release) -> dict[str, Any]:
    """As much of a resolved release's configuration as the listing shows."""
    if (entry := listing().get(release.name)) is None:
        return {}
    hook = _HOOK_IN_ID.match(release.id or "")
    return {"model_name": entry.model, "hook_name": hook and hook[0], **(entry.config_overrides or {})}


def listed_scaling(folder: Path, config: Mapping[str, Any]) -> tuple[dict[str, Any], float | None]:
    """For a local copy of a published SAE: its input normalisation setting and factor, which only the listing has.

    The copy is recognised by its model, and by a folder path that ends like the SAE's path in the release.
    """
    model = setting(config, "model_name")
    for entry in listing().values():
        if entry.conversion_func is None and (not model or short_name(model) == short_name(entry.model)):
            own = {key: value for key, value in (entry.config_overrides or {}).items() if key.startswith("normalize")}
            for name, path in entry.saes_map.items():
                parts, factor = PurePosixPath(path).parts, entry.norm_scaling_factor.get(name)
                if (own or factor) and parts in (folder.parts[-len(parts) :], folder.resolve().parts[-len(parts) :]):
                    return own, factor
    return {}, None
