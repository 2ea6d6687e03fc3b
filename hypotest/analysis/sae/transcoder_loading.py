"""Finds transcoders: in folders, on the hub, or in objects."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypotest.analysis.sae import circuit_tracer, hub, lens_transcoders, sparsify
from hypotest.analysis.sae.config import FILES, is_lens, name_of
from hypotest.analysis.sae.stored import Stored, settings_in
from hypotest.analysis.sae.transcoders import WEIGHTS, Fold, Layers, Transcoder, Transcoders
from hypotest.core.digests import digest
from hypotest.core.errors import InputError

_latest: dict[str, Any] = {}  # the last layers that were loaded from files, so that each encoder is read once


def load_transcoders(source: Any, device: str = "cpu") -> Transcoders:
    """From a folder, a hub name, an SAELens transcoder, or a list of those. Each layer is read at its first use."""
    found = opened(source).to(device)
    if isinstance(source, Transcoders) or not _on_disk(found):
        return found
    if (key := digest(found.layers).key) not in _latest:
        _latest.clear()
        _latest[key] = found.layers
    return replace(found, layers=_latest[key])


def opened(source: Any) -> Transcoders:
    """With only the files' headers read. This downloads or trains them, if need be."""
    if isinstance(source, Transcoders):
        if not source.stored or not all(isinstance(one, Transcoder) for one in source.stored.values()):
            raise InputError("ht.sae.Transcoders takes a mapping from layers to ht.sae.Transcoder.")
        return source
    if isinstance(source, list | tuple) and source:
        found = _joined([opened(part) for part in source])
    elif is_lens(source):
        found = lens_transcoders.read(source)
    elif isinstance(source, str | os.PathLike):
        found = _in_folder(hub.folder(source) if isinstance(source, str) and _on_hub(source) else _path(source))
    else:
        raise InputError(
            f"transcoders are a folder, a hub name, an SAELens transcoder or a list of those, not {source!r:.60}."
        )
    return replace(found, name=name_of(source))


def transcoder_config(source: Any) -> Mapping[str, Any]:
    """As much as is known with no weights downloaded or trained. `layers` has each layer's number of features."""
    if planned := getattr(source, "planned", None):
        if "layers" not in planned:
            raise InputError(f"{source} is an SAE, not a transcoder. Give it as sae=.")
        return planned
    if isinstance(source, str) and _on_hub(source):
        folder = hub.settings(source)
        return circuit_tracer.read_config(folder) if (folder / circuit_tracer.CONFIG).is_file() else {}
    stored = (found := opened(source)).stored
    return {
        **(found.config or {}),
        "layers": {layer: one.size for layer, one in stored.items()},
        "widths": sorted({one.encoder.shape[1] for one in stored.values()}),
        "last_written": {layer: layer + one.outputs - 1 for layer, one in stored.items()},
    }


def is_transcoder(source: Any) -> bool:
    """Whether a source is of transcoders, as opposed to an SAE. Nothing is downloaded or trained."""
    if isinstance(source, Transcoders | list | tuple) or (isinstance(source, str) and _on_hub(source)):
        return True
    if is_lens(source):
        return source.cfg.architecture().endswith("transcoder")
    if not isinstance(source, str | Path):
        return "layers" in getattr(source, "planned", {})
    folder = _path(source)
    if (folder / sparsify.WEIGHTS).is_file():
        return sparsify.read_config(folder)["architecture"] != "topk"
    if (folder / FILES[0]).is_file():
        return str(settings_in(folder / FILES[0]).get("architecture")).endswith("transcoder")
    return (folder / circuit_tracer.CONFIG).is_file() or any(map(is_transcoder, _parts(folder)))


def contents(source: Any) -> Any:
    """What to hash: the configuration, each file once, and whatever is not in a file."""
    found, files, layers = opened(source), set(), []
    for layer, one in sorted(found.stored.items()):
        weights = [getattr(one, name) for name in WEIGHTS]
        files |= {Path(weight.path) for weight in weights if isinstance(weight, Stored)}
        layers.append([layer, one.k, one.reads, *((w.path, w.key) if isinstance(w, Stored) else w for w in weights)])
    return [found.config, getattr(found.layers, "folds", None) or None, layers, sorted(files)]


def _on_hub(name: str) -> bool:
    return bool(hub.NAME.fullmatch(name)) and not _path(name).exists() and not Path(Path(name).parts[0]).exists()


def _path(source: Any) -> Path:
    return Path(source).expanduser()


def _on_disk(found: Transcoders) -> bool:
    return all(isinstance(one.encoder, Stored) for one in found.stored.values())


def _parts(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"*/{FILES[0]}"))


def _in_folder(folder: Path) -> Transcoders:
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder.absolute()}.")
    if (folder / circuit_tracer.CONFIG).is_file():
        return circuit_tracer.read(folder)
    if (folder / FILES[0]).is_file():
        return (sparsify if (folder / sparsify.WEIGHTS).is_file() else lens_transcoders).read(folder)
    if not (parts := _parts(folder)):
        raise InputError(
            f"{folder} holds no transcoders: it has neither circuit-tracer's {circuit_tracer.CONFIG}, nor the "
            f"{FILES[0]} of SAELens or sparsify, in itself or in its subfolders."
        )
    return _joined([opened(part) for part in parts])


def _joined(sets: list[Transcoders]) -> Transcoders:
    layers: dict[int, Transcoder] = {}
    folds: dict[int, Fold] = {}
    first = sets[0].config or {}
    for part in sets:
        own = part.config or {}
        if differing := [name for name in {**first, **own} if first.get(name) != own.get(name)]:
            raise InputError(f"{sets[0].name} and {part.name} are not of one set: they differ in {differing[0]}.")
        if twice := layers.keys() & part.stored.keys():
            raise InputError(f"{part.name} is a second transcoder for layer {min(twice)}. List the ones to use.")
        layers |= part.stored
        folds |= getattr(part.layers, "folds", {})
    return Transcoders(Layers(layers, folds), config=first)
