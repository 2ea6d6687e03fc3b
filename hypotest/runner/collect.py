"""Finds the hypotheses in files and folders."""

import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from hypotest.core.errors import InputError, choose
from hypotest.core.user_files import import_file
from hypotest.experiments.hypothesis import Hypothesis


def examples_folder() -> Path:
    """The bundled hypothesis files: inside the installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "examples" if (package / "examples").is_dir() else package.parent / "hypotheses"


def examples() -> dict[str, Path]:
    return {path.stem: path for path in hypothesis_files(examples_folder())}


def is_hypothesis_file(path: Path) -> bool:
    """Whether a file that was found in a folder is to be run. One that never mentions a Hypothesis is not."""
    hidden = path.name.startswith(("_", ".", "test_", "conftest"))
    return path.suffix == ".py" and not hidden and b"Hypothesis" in path.read_bytes()


def hypothesis_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.name.startswith(("_", ".")) and not (path / "pyvenv.cfg").exists():
            yield from hypothesis_files(path)
        elif path.is_file() and is_hypothesis_file(path):
            yield path


def hypotheses_in(path: Path) -> dict[str, Hypothesis]:
    """Each module-level Hypothesis, under its variable's name."""
    try:
        module = import_file(path)
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path.resolve())
        ]
        place = f"{path.resolve()}:{lines[-1] if lines else getattr(error, 'lineno', None) or 1}"
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(cause if cause.startswith(place) else f"{place}: {cause}") from error
    found: dict[Hypothesis, str] = {}
    for name, value in vars(module).items():
        if isinstance(value, Hypothesis):
            found.setdefault(value, name)
    return {name: hypothesis for hypothesis, name in found.items()}


def collect(targets: Iterable[str], keywords: str = "") -> dict[str, Hypothesis]:
    """From PATH or PATH::NAME. A name that two files use is given with its file."""
    files: dict[Path, dict[str, Hypothesis]] = {}
    found: dict[tuple[Path, str], Hypothesis] = {}
    for target in targets:
        text, _, wanted = target.partition("::")
        if not (given := Path(text)).exists():
            raise InputError(f"there is no file or folder {text}.")
        listed = list(hypothesis_files(given)) if given.is_dir() else [given]
        for path in listed:
            if path.resolve() not in files:
                files[path.resolve()] = hypotheses_in(path)
        here = {(path.resolve(), name): value for path in listed for name, value in files[path.resolve()].items()}
        if wanted:
            choose(f"hypothesis in {text}:", wanted, [name for _, name in here])
        found |= {key: value for key, value in here.items() if wanted in ("", key[1])}
    found = {(path, name): value for (path, name), value in found.items() if matches(keywords, f"{path.name}::{name}")}
    names, stems = Counter(name for _, name in found), Counter((path.name, name) for path, name in found)
    return {
        name if names[name] == 1 else f"{path.name if stems[path.name, name] == 1 else path}::{name}": value
        for (path, name), value in found.items()
    }


def matches(keywords: str, name: str) -> bool:
    """pytest's -k: words to look for, in any letter case, joined by and, or, not and brackets."""
    if not keywords.strip():
        return True
    from _pytest.mark.expression import Expression

    try:
        return Expression.compile(keywords).evaluate(lambda word, /, **_: word.lower() in name.lower())
    except SyntaxError as error:
        raise InputError(f"-k {keywords!r} is not valid: {error.msg}.") from error
