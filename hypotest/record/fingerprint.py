"""A digest of anything that a measurement can depend on: data, tensors, objects and code."""

import dataclasses
import functools
import hashlib
import os
import sys
import sysconfig
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Opaque(Exception):
    """The value holds something whose contents cannot be seen, so no digest could be trusted."""


def fingerprint(value: Any) -> str:
    digest = _Digest()
    digest.add(value)
    return digest.hash.hexdigest()


def files_digest(paths: list[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    return fingerprint(digests)


@functools.cache
def package_digest(name: str) -> str:
    """The source of an imported package, as it is on disk."""
    return files_digest(sorted(file for folder in sys.modules[name].__path__ for file in Path(folder).rglob("*.py")))


class _Digest:
    """Users' functions count with their code, defaults, closures and the globals they name; libraries' by version."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}

    def _text(self, *parts: object) -> None:
        self.hash.update(repr(parts).encode())

    def add(self, value: Any) -> None:
        if value is None or value is ... or isinstance(value, bool | int | float | complex | str | bytes | range):
            self._text(value)
        elif isinstance(value, list | tuple):
            self._text("list", len(value))
            for item in value:
                self.add(item)
        elif isinstance(value, set | frozenset):
            self._text("set", sorted(map(fingerprint, value)))
        elif isinstance(value, np.ndarray | np.generic):
            self._text(value.dtype.str, value.shape)
            self.add(value.tolist()) if value.dtype == object else self.hash.update(np.ascontiguousarray(value).data)
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            self._text(str(value.dtype), value.shape)
            self.hash.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        elif torch and isinstance(value, torch.dtype | torch.device):
            self._text(value)
        elif isinstance(value, os.PathLike):
            files = sorted(Path(value).iterdir()) if Path(value).is_dir() else [Path(value)]
            self._text(os.fspath(value), files_digest([file for file in files if file.is_file()]))
        elif id(value) in self._seen:
            self._text("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._object(value)

    def _object(self, value: Any) -> None:
        if isinstance(value, Mapping):
            self.add(list(value.items()))
        elif isinstance(value, types.CodeType):
            self.add([value.co_code, value.co_consts, value.co_names])
        elif isinstance(value, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType):
            self._definition(value)
        elif isinstance(value, types.MethodType):
            self.add([value.__func__, value.__self__])
        elif isinstance(value, functools.partial):
            self.add([value.func, value.args, value.keywords])
        elif isinstance(value, property | functools.cached_property):
            self.add(value.fget if isinstance(value, property) else value.func)
        elif hasattr(value, "__wrapped__"):
            self.add(value.__wrapped__)
        elif dataclasses.is_dataclass(value):
            self.add([type(value), [getattr(value, field.name) for field in dataclasses.fields(value)]])
        else:
            try:
                self.add([type(value), value.__reduce_ex__(2)[1:3]])
            except TypeError as error:
                raise Opaque(type(value).__name__) from error

    def _definition(self, value: Any) -> None:
        module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__ or "builtins")
        package = sys.modules.get(getattr(module, "__name__", "").partition(".")[0])
        file = getattr(module, "__file__", None) or ""
        self._text(getattr(value, "__qualname__", None))
        if isinstance(value, types.FunctionType):
            self.add(
                [value.__defaults__, value.__kwdefaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
            )
        if package and (package.__name__ in sys.stdlib_module_names or hasattr(package, "__path__")):
            name, version = package.__name__, getattr(package, "__version__", None)
            if name in sys.stdlib_module_names or (version and file.startswith(_INSTALLED)):
                return self._text(name, str(version))
            if "__main__" not in name and name != "tests":
                self._text(package_digest(name))
                if name.startswith("hypotest"):
                    return None
        if isinstance(value, types.FunctionType):
            named = sorted(_names(value.__code__) & value.__globals__.keys())
            self.add([value.__code__, [(name, value.__globals__[name]) for name in named]])
        elif isinstance(value, type):
            members = {name: item for name, item in vars(value).items() if not name.startswith(("__", "_abc"))}
            self.add([value.__bases__, members, [vars(value).get(name) for name in ("__call__", "__post_init__")]])
        elif file:
            self._text(files_digest([Path(file)]))
        return None


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))
