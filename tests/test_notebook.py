"""A notebook without ipywidgets, as rich and tqdm recognise one."""

import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = """
import builtins, sys, types, warnings

class ZMQInteractiveShell:
    config = {"IPKernelApp": {}}

builtins.get_ipython = ZMQInteractiveShell
for name in ("IPython", "ipykernel.zmqshell"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__spec__ = sys.__spec__
sys.modules["IPython"].get_ipython = ZMQInteractiveShell
sys.modules["ipywidgets"] = None
shown, warnings.showwarning = [], lambda message, *_: shown.append(message)
warnings.filterwarnings("always", "(?s).*ipywidgets")
"""
CELL = """
import hypotest as ht
hypothesis = ht.testing.tiny_hypothesis(claims=["contributes"], max_prompts=1)
ht.run(hypothesis)
with ht.instruments.show_progress():
    ht.instruments.patch_mlps(ht.Lab(hypothesis.model, hypothesis.task.take(2), tokenizer=hypothesis.tokenizer))
"""


@pytest.mark.parametrize(("cell", "warns"), [(CELL, False), ("import tqdm.auto", True)], ids=["hypotest", "control"])
@pytest.mark.slow
def test_there_are_no_warnings(cell, warns):
    code = f"{KERNEL}{cell}\nassert bool(shown) == {warns}, shown"
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
