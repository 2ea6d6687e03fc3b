"""Hypothesis and plugin files that import the modules beside them."""

import importlib
import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import hypotest as ht
from hypotest.core.registry import Registry
from hypotest.core.user_files import import_file
from hypotest.lab.metrics import metrics_of
from hypotest.runner.collect import collect

HYPOTHESIS = """
import helper
from hypotest.testing.tiny import tiny_hypothesis

def metric(prediction):
    import later
    helper.note(later.NAME)
    return prediction.logit_difference

# A Hypothesis that is too small for a verdict.
mine = tiny_hypothesis(claims=["contributes"], metric=metric, max_prompts=1, expect="inconclusive")
"""


def write(folder, **files):
    for name, text in files.items():
        (path := folder / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder / "main.py"


@pytest.mark.parametrize(
    "lines",
    [
        "import helper; found = helper.NAME",
        "import json, helper as other; found = other.NAME",
        "from helper import *; found = NAME",
        "from outer import found",
        "import package.inner; found = package.inner.NAME",
        "import package.inner as inner; found = inner.NAME",
        "from package import NAME as found",
        "from loose.inner import NAME as found",
    ],
)
def test_each_folder_gets_its_own_helpers(lines, tmp_path, monkeypatch):
    files = {
        "outer": "import helper; found = helper.NAME",
        "package/__init__": "from .inner import NAME",
        "package/inner": "from helper import NAME",
        "loose/inner": "from helper import NAME",
    }
    inside = lines.replace("import *", "import NAME")
    main = f"{lines}\ndef later():\n    {inside}\n    return found"
    paths = [write(tmp_path / name, main=main, helper=f"NAME = {name!r}", **files) for name in "ab"]
    monkeypatch.syspath_prepend(write(tmp_path / "elsewhere", helper="NAME = None").parent)
    before = list(sys.path)
    modules = [import_file(path) for path in paths]
    assert [(module.found, module.later()) for module in modules] == [("a", "a"), ("b", "b")]
    assert sys.path == before
    assert not {"helper", "outer", "package", "loose"} & sys.modules.keys()


def test_nothing_else_is_shadowed(tmp_path):
    (tmp_path / "pytest").mkdir()
    write(tmp_path, numpy="import copy, numpy, pytest", copy="raise SystemExit")
    module = import_file(tmp_path / "numpy.py")
    assert [module.copy, module.numpy, module.pytest] == [sys.modules[name] for name in ("copy", "numpy", "pytest")]


def test_a_package_on_the_path_is_not_loaded_twice(tmp_path, monkeypatch):
    path = write(tmp_path, main="import own_project", **{"own_project/__init__": ""})
    monkeypatch.syspath_prepend(tmp_path)
    assert import_file(path).own_project is importlib.import_module("own_project")


def test_files_share_a_helper_until_it_is_edited(tmp_path):
    path = write(tmp_path, main="import outer", outer="from helper import NAME", helper="NAME = 1")
    assert import_file(path).outer is import_file(path).outer
    write(tmp_path, helper="NAME = 2")
    assert import_file(path).outer.NAME == 2


def test_a_plugin_file_imports_its_helper(tmp_path):
    plugin = (
        "import hypotest as ht\n@ht.hookimpl\ndef hypotest_metrics():\n    from helper import METRIC\n    return METRIC"
    )
    path = write(tmp_path, main=plugin, helper="import hypotest as ht\nMETRIC = ht.Metric('mine', abs)")
    assert metrics_of(Registry(path))["mine"].function is abs


def test_an_error_in_a_helper_names_its_lines(tmp_path):
    path = write(tmp_path, main="\nimport helper", helper="\n\n1 / 0")
    with pytest.raises(ht.InputError, match=r"main\.py:2: ZeroDivisionError") as caught:
        collect([str(path)])
    assert 'helper.py", line 3' in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "command", ["hypotest run a b", "pytest --hypotest a b", "hypotest run a b --ray local --workers 1"]
)
@pytest.mark.slow
def test_commands_keep_two_folders_apart(command, tmp_path):
    """The working folder, which is on the path, has modules of the same names."""
    note = "def note(other):\n    open(NAME + '-' + other, 'w').close()"
    for name in ("a", "b", "."):
        write(tmp_path / name, helper=f"NAME = {name!r}\n{note}", later="from helper import NAME")
    for name in "ab":
        write(tmp_path / name, main=HYPOTHESIS)
    search = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-m", *command.split()], cwd=tmp_path, env=os.environ | {"PYTHONPATH": search}
    )
    assert (done.returncode, sorted(path.name for path in tmp_path.glob("?-?"))) == (0, ["a-a", "b-b"])
