"""Finds an SAE: in a folder, in a release that SAELens lists, or in an object with `encode` and `decode`."""

import importlib.util
import json
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hypotest.errors import InputError, choose, unknown
from hypotest.hypothesis.architecture import Architecture
from hypotest.hypothesis.sites import Site, parse_site
from hypotest.input_files import read_text, reading
from hypotest.sae.config import check_config, check_site, checked_features, site_of_hook

FILES = ("cfg.json", "sae_weights.safetensors")


@dataclass(frozen=True)
class Release:
    """A published SAE, by SAELens's names. Without `id`, it is the release's SAE for the site where it is used."""

    name: str
    id: str | None = None


def require_sae_lens() -> None:
    if importlib.util.find_spec("sae_lens") is None:
        raise InputError("this needs SAELens, which is hypotest's extra 'sae'. Run: pip install 'sae-lens>=6,<7'")


def load(source: Any, site: str | Site | None = None, device: str = "cpu") -> Any:
    """The SAELens SAE in a folder or a release, in fp32. An object with `encode` and `decode` is returned as it is."""
    source = _source(source)
    if not isinstance(source, os.PathLike | Release):
        return source
    from sae_lens import SAE

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained_kwargs")
        try:
            if isinstance(source, Release):
                return SAE.from_pretrained(source.name, _id_in(source, site), device=device, dtype="float32")
            config_of(folder := Path(source))
            return SAE.load_from_disk(folder, device=device, dtype="float32")
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"SAELens cannot load {name_of(source)}: {type(error).__name__}: {cause}") from error


def validate(source: Any, site: Site, architecture: Architecture, features: Any = ()) -> None:
    """Check all that can be checked without loading, downloading or training anything."""
    check_site(site)
    architecture.check(site)
    if isinstance(source := _source(source), Release):
        _id_in(source, site)
    elif config := config_of(source):
        check_config(config, site, architecture.width)
        if features and not callable(features):
            checked_features(features, config["d_sae"])


def config_of(source: Any) -> Mapping[str, Any] | None:
    """The configuration of a folder or an SAELens object, or what is known of an SAE that is yet to be trained."""
    if any(base.__module__.startswith("sae_lens.") for base in type(source).__mro__):
        return source.cfg.to_dict()
    if not isinstance(source, Path):
        return getattr(source, "planned", None) if isinstance(source, os.PathLike) else None
    if missing := [name for name in FILES if not (source / name).is_file()]:
        raise InputError(f"{source} is not a folder that SAELens saved: it has no {' and no '.join(missing)}.")
    with reading(path := source / FILES[0], megabytes=10):
        text = read_text(path)
    try:
        config = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}.") from error
    if not isinstance(config, dict) or not all(isinstance(config.get(key), int) for key in ("d_in", "d_sae")):
        raise InputError(f"{path} is not an SAELens configuration: it lacks d_in or d_sae.")
    return config


def name_of(source: Any) -> str:
    if isinstance(source, Release):
        return f"{source.name} {source.id or ''}".strip()
    return str(source) if isinstance(source, str | os.PathLike) else type(source).__name__


def _source(source: Any) -> Any:
    """Text is a folder if there is one or if it has a slash, and otherwise a release's name."""
    if isinstance(source, str):
        folder = Path(source).expanduser()
        source = folder if folder.exists() or folder.name != source else Release(source)
    if isinstance(source, os.PathLike | Release):
        require_sae_lens()
    elif not all(callable(getattr(source, method, None)) for method in ("encode", "decode")):
        raise InputError(
            f"an SAE is a folder, a release's name or an object with encode and decode, not {source!r:.60}."
        )
    return source


def _id_in(release: Release, site: str | Site | None) -> str:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    releases = get_pretrained_saes_directory()
    if release.name not in releases:
        if release.id and "/" in release.name:
            return release.id
        nearest = str(unknown("SAELens release", release.name, releases)).partition(" The choices")[0]
        raise InputError(f"there is no folder {release.name}, and it is an {nearest}")
    ids = list(releases[release.name].saes_map)
    if release.id is not None:
        choose(f"id in {release.name}:", release.id, ids)
        return release.id
    wanted = None if site is None else parse_site(site).component
    if len(found := [name for name in ids if wanted and site_of_hook(name) == wanted]) != 1:
        raise InputError(
            f"the ids of {release.name} do not single out an SAE for {wanted or 'an unnamed site'}. Name one, as in "
            f"ht.sae.Release({release.name!r}, {ids[0]!r})."
        )
    return found[0]


class Contents:
    """For `Check.inputs`: an SAE's weights and the chosen features, which are fetched only when they are digested."""

    def __init__(self, source: Any, site: Site, features: Callable[[], Any]) -> None:
        self._source, self._site, self._features = source, site, features

    def __reduce__(self) -> tuple[Any, ...]:
        source = _source(self._source)
        weights = load(source, self._site).state_dict() if isinstance(source, Release) else source
        return list, ([weights, self._features()],)
