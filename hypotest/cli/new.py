"""hypotest new"""

import keyword
import re
import shlex
from importlib import resources, util
from pathlib import Path
from string import Template
from typing import Annotated

from typer import Argument, Option

from hypotest.core.errors import InputError


def new(
    name: Annotated[Path, Argument(metavar="NAME", help="The file to write, or with --plugin, the folder.")],
    plugin: Annotated[bool, Option("--plugin", help="Write an installable plugin, with its test.")] = False,
) -> None:
    """Write a starter hypothesis, or a starter plugin. Nothing is overwritten."""
    from hypotest.core.terminal import console, text

    stem = name.name.removesuffix(".py")
    word = stem.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", word, re.ASCII) or keyword.iskeyword(word):
        raise InputError(
            f"{stem!r} cannot be a name. Start with a letter, join letters and digits with _ or -, and avoid Python's "
            "keywords."
        )
    target = name.with_name(stem if plugin else f"{stem}.py")
    files, commands = _plugin(target, word.lower()) if plugin else _hypothesis(target, word)
    _write(target, files)
    lines = [*(f"Wrote {path}" for path in files), "Next:", *(f"  {command}" for command in commands)]
    console().print(text("\n".join(lines)), soft_wrap=True)


def _hypothesis(path: Path, name: str) -> tuple[dict[Path, str], list[str]]:
    if path.name.startswith(("test_", "conftest")):
        raise InputError(f"{path.name} is named as pytest's files are, so a run of its folder would skip it.")
    source = _filled("hypothesis.py", name=name, claim="contributes")
    return {path: source}, [f"hypotest {command} {shlex.quote(str(path))}" for command in ("check", "run")]


def _plugin(folder: Path, name: str) -> tuple[dict[Path, str], list[str]]:
    from hypotest.core.registry import Registry
    from hypotest.experiments.checks import experiments_of

    module, experiments = f"hypotest_{name}", experiments_of(Registry())
    taken = {"circuits", *experiments, *(claim for experiment in experiments.values() for claim in experiment.claims)}
    if name in taken or util.find_spec(module):
        raise InputError(f"an installed experiment, claim or package already uses the name {name!r}. Choose another.")
    title = name.title().replace("_", "") + "Experiment"
    fields = {"name": name, "module": module, "title": title, "distribution": module.replace("_", "-")}
    files = {
        folder / "pyproject.toml": _filled("pyproject.toml", **fields),
        folder / f"{module}.py": _filled("plugin.py", **fields),
        folder / "example.py": _filled("hypothesis.py", name="name_movers", claim=name),
        folder / "tests" / f"test_{name}.py": _filled("test_plugin.py", **fields),
    }
    return files, [f"cd {shlex.quote(str(folder))}", "pytest", "pip install -e .", "hypotest run example.py"]


def _filled(template: str, **fields: str) -> str:
    source = resources.files("hypotest").joinpath("templates", f"{template}.txt").read_text(encoding="utf-8")
    return Template(source).substitute(fields)


def _write(target: Path, files: dict[Path, str]) -> None:
    from hypotest.core.outputs import check_new

    check_new(target)
    try:
        for path, source in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(source)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or target}: {error.strerror}.") from error
