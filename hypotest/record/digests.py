"""Digests of files and packages, and the line between the user's own code and libraries."""

import hashlib
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path

from hypotest.errors import InputError
from hypotest.record.files import PACKAGES, home, versions, write_atomically

LARGE_FILE = 2**24
SETTLED_NS = 3 * 10**9  # longer than any file system's tick, so that a later write must change the file's times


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
    digest = _read_digest(path)
    if home().is_dir():
        with suppress(InputError):
            write_atomically(kept, digest)
    return digest


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _places(name: str) -> list[Path]:
    """A top-level package's folders, or a module's file, without importing it."""
    if (module := sys.modules.get(name)) is not None:
        folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
    elif name.isidentifier() and (spec := util.find_spec(name)):
        folders, file = spec.submodule_search_locations, spec.origin
    else:
        return []
    return [Path(place) for place in folders or [file] if place]


@cache
def package_digest(name: str) -> str:
    """A top-level package's identity: a version for the numerical libraries, and otherwise its source."""
    if name in sys.stdlib_module_names:
        return sys.version
    if (distribution := name.replace("_", "-")) in PACKAGES:
        return versions().get(distribution, "")
    files = [file for place in _places(name) for file in sorted(place.rglob("*.py")) or [place] if file.is_file()]
    return files_digest(files)


@cache
def plugin_packages() -> frozenset[str]:
    return frozenset(entry.module.partition(".")[0] for entry in metadata.entry_points(group="hypotest"))


def is_library(name: str) -> bool:
    """Whether a top-level package is hypotest, Python's, or installed. Anything else is the user's own."""
    if name == "hypotest" or name in sys.stdlib_module_names or name.replace("_", "-") in PACKAGES:
        return True
    return any({"site-packages", "dist-packages"} & set(place.parts) for place in _places(name))
