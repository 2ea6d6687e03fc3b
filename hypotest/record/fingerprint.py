"""A digest of anything that a measurement can depend on: data, tensors, files, objects and code."""

import copyreg
import functools
import hashlib
import os
import re
import sys
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from hypotest.record.definitions import definition
from hypotest.record.digests import files_digest as files_digest

MOST_FILES = 1000
_FILE_NAME = re.compile(r".*\.\w{1,12}")
_CODE = "code consts names varnames freevars argcount kwonlyargcount exceptiontable"


class Opaque(Exception):
    """The value holds something whose contents cannot be seen, so no digest could be trusted."""


def fingerprint(value: Any) -> str:
    return _digested(value).hash.hexdigest()


def files_in(value: Any) -> dict[str, str]:
    """The files and folders that a value names, each with its `path_digest`."""
    return _digested(value).files


def path_digest(path: str) -> str:
    return files_digest(_files(Path(path)))


def _digested(value: Any) -> "_Digest":
    digest = _Digest()
    try:
        digest.add(value)
    except Opaque:
        raise
    except Exception as error:
        raise Opaque(f"{type(error).__name__}: {error}") from error
    return digest


class _Digest:
    """Users' and plugins' code counts as it is in memory, with all that it can reach; a library's by its package."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.files: dict[str, str] = {}
        self._seen: dict[int, tuple[int, Any]] = {}

    def _text(self, *parts: object) -> None:
        self.hash.update(repr(parts).encode())

    def _file(self, path: str) -> str:
        if path not in self.files:
            self.files[path] = path_digest(path)
        return self.files[path]

    def add(self, value: Any) -> None:
        kind = type(value)
        if value is None or value is ... or kind in (bool, int, float, complex, bytes, range):
            self._text(value)
        elif kind is str:
            names_file = _FILE_NAME.fullmatch(value) and os.path.isfile(value)  # noqa: PTH113
            self._text(value, names_file and self._file(value))
        elif kind in (list, tuple):
            self._text(kind.__name__, len(value))
            for item in value:
                self.add(item)
        elif kind in (set, frozenset):
            self._text("set", sorted(map(fingerprint, value)))
        elif id(value) in self._seen:
            self._text("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self.add(self._parts(value))

    def _parts(self, value: Any) -> Any:
        if type(value) in (dict, OrderedDict, MappingProxyType):
            return ["dict", *value.items()]
        if isinstance(value, ModuleType | type | FunctionType):
            return definition(value)
        if isinstance(value, CodeType):
            return [getattr(value, f"co_{name}") for name in _CODE.split()]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            self.hash.update(value.tobytes())
            return [str(value.dtype), value.shape]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            self.hash.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            return [str(value.dtype), tuple(value.shape)]
        if isinstance(value, os.PathLike):
            return [(path := os.fspath(value)).encode(errors="replace"), self._file(path)]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property | functools.cached_property):
            return value.fget if isinstance(value, property) else value.func
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return value.__wrapped__
        return [type(value), _reduced(value)]


def _reduced(value: Any) -> Any:
    """What pickle would save of an object."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)]
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    return [maker, arguments, state, list(items or ()), list(pairs or ())]


def _files(path: Path) -> list[Path]:
    def inside(place: Path) -> Iterator[Path]:
        if place.is_file():
            yield place
        elif place.is_dir():
            for child in sorted(place.iterdir()):
                yield from () if child.name.startswith((".", "__pycache__")) else inside(child)

    if len(files := list(islice(inside(path), MOST_FILES + 1))) > MOST_FILES:
        raise Opaque(f"the folder {path} has over {MOST_FILES} files")
    return files
