"""Content hashes of data, files and hypotest's own source, which name stored measurements."""

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, reduce
from importlib import util
from itertools import islice
from pathlib import Path
from types import MethodType, SimpleNamespace
from typing import Any

from hypotest.core.errors import InputError
from hypotest.core.ordering import in_fixed_order
from hypotest.core.record_files import home, write_atomically

OWN_PACKAGES = ("hypotest", "hypotest_plugins")
LIBRARIES = ("numpy", "torch", "transformers", "sae_lens")  # their versions are in the store's key
LARGE_FILE, MOST_FILES = 2**24, 1000
SETTLED_NS = 3 * 10**9  # longer than any file system's tick, so that a later write must change the file's times


class Opaque(Exception):
    """The value holds something whose contents cannot be read, such as a lock."""


@dataclass
class Digest:
    """`foreign` names the code in the value that is not hypotest's or its libraries'.

    Such code may read anything, so equal keys then do not imply equal measurements.
    """

    key: str = ""
    foreign: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)


def digest(value: Any) -> Digest:
    """Of all that pickle would save, with the contents of each `Path`."""
    hashed = hashlib.sha256()
    digester = _Digester(SimpleNamespace(write=hashed.update), protocol=4)
    digester.fast, digester.found = True, Digest()  # without a memo, equal values give equal bytes
    try:
        digester.dump(value)
    except InputError:
        raise
    except Exception as error:
        raise Opaque(f"{type(error).__name__}: {error}") from error
    digester.found.key = hashed.hexdigest()
    return digester.found


class _Digester(pickle.Pickler):
    found: Digest

    def persistent_id(self, value: Any) -> Any:
        """What stands in for a value that pickle would save badly, or not at all."""
        if isinstance(value, set | frozenset):
            return in_fixed_order(value)
        if isinstance(value, os.PathLike) and not isinstance(value, type):
            self.found.paths.append(path := os.fspath(value))
            return path, path_digest(path)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            data = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
            return str(value.dtype), tuple(value.shape), hashlib.sha256(data).hexdigest()
        if callable(value) and hasattr(value, "__qualname__") and not isinstance(value, MethodType):
            return self._code(value)
        return None

    def _code(self, code: Any) -> Any:
        """A function or a class. A foreign one is hashed by its name and its file, without what that imports."""
        module = sys.modules.get(getattr(code, "__module__", None) or "builtins")
        name = f"{getattr(module, '__name__', '')}.{code.__qualname__}"
        importable = (
            reduce(lambda outer, part: getattr(outer, part, None), code.__qualname__.split("."), module) is code
        )
        if importable and name.partition(".")[0] in (*OWN_PACKAGES, *LIBRARIES, *sys.stdlib_module_names):
            return None
        self.found.foreign.append(code.__qualname__)
        file = Path(getattr(module, "__file__", None) or "")
        return name, file.is_file() and files_digest([file])


def path_digest(path: str) -> str:
    """Of a file, or of all in a folder."""

    def inside(place: Path) -> Iterator[Path]:
        if place.is_file():
            yield place
        elif place.is_dir():
            for child in sorted(place.iterdir()):
                yield from () if child.name.startswith((".", "__pycache__")) else inside(child)

    if len(files := list(islice(inside(Path(path)), MOST_FILES + 1))) > MOST_FILES:
        raise Opaque(f"the folder {path} has over {MOST_FILES} files")
    return files_digest(files)


def files_digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(repr([(path.name, _file_digest(path)) for path in paths]).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    """A large file's digest is kept in the store, under its inode, size and times."""
    stat = path.stat()
    if stat.st_size < LARGE_FILE or time.time_ns() - stat.st_ctime_ns < SETTLED_NS:
        return _read_digest(path)
    stamp = path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    kept = home() / "store" / "digests" / hashlib.sha256(repr(stamp).encode()).hexdigest()
    with suppress(OSError):
        return kept.read_text()
    found = _read_digest(path)
    if home().is_dir():
        with suppress(InputError):
            write_atomically(kept, found)
    return found


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def places_of(package: str) -> list[Path]:
    """A top-level package's folders, or a module's file, without importing it."""
    if (module := sys.modules.get(package)) is not None:
        folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
    elif package.isidentifier() and (spec := util.find_spec(package)):
        folders, file = spec.submodule_search_locations, spec.origin
    else:
        return []
    return [Path(place) for place in folders or [file] if place]


@cache
def source_digest(package: str) -> str:
    places = places_of(package)
    return files_digest(file for place in places for file in sorted(place.rglob("*.py")) or [place] if file.is_file())
