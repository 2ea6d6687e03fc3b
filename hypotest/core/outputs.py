"""The files that commands write where a user says. None replaces a file that hypotest did not write, unless forced."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from hypotest.core.errors import InputError
from hypotest.core.record_files import home, write_atomically


def check_writable(path: Path) -> None:
    """Raise now if `write_atomically` would fail later. Nothing is left behind."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a file.")
        tempfile.TemporaryFile(dir=next(filter(os.path.lexists, path.absolute().parents))).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error


def check_new(path: Path) -> None:
    """For a file or folder that must replace nothing."""
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Choose another name, or move it away.")
    check_writable(path)


def check_replaceable(path: Path, force: bool, flag: str = "--force") -> None:
    """For a file that may replace an earlier output, as long as nobody has edited that."""
    check_writable(path)
    if not force and path.exists() and path.stat().st_size and not _receipt(path).exists():
        raise InputError(
            f"this would overwrite {path}, which hypotest did not write from this folder, or which has been edited "
            f"since. Choose another name, or pass {flag}."
        )


def write_output(path: Path, content: str | bytes) -> None:
    write_atomically(path, content)
    note_written(path)


def note_written(path: Path) -> None:
    """Keep the file's digest as a receipt. If that cannot be written, the next command asks for --force."""
    with suppress(InputError):
        write_atomically(_receipt(path), "")


def _receipt(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            return home() / "written" / hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
