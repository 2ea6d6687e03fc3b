"""Whatever can change a number must change the fingerprint, and nothing else should."""

import importlib
import os
import sys
from pathlib import Path

import pytest

from hypotest.record import digests
from hypotest.record.fingerprint import Opaque, fingerprint
from hypotest.registry import import_file

HEADER = "import collections, dataclasses, enum, functools, os, pathlib, re, numpy as np, torch\n"
SOURCES = {  # each is run with 2 and then with 3 in place of $
    "constant": "def f(): return $",
    "default": "def f(x=$): return x",
    "keyword default": "def f(*, x=$): return x",
    "global": "X = $\ndef f(): return [X for _ in 'a']",
    "global by text": "X = $\ndef f(): return globals()['X']",
    "helper": "def g(): return $\ndef f(): return g() or f()",
    "cached helper": "@functools.cache\ndef g(): return $\nf = lambda: g()",
    "closure": "f = (lambda x: lambda: x)($)",
    "empty cell": "def g():\n x = $\n f = lambda: x + y\n return f\n y = 0\nf = g()",
    "argument names": "f = [lambda a, b: a - b, lambda b, a: b - a][$ - 2]",
    "function attribute": "def f(): return f.x\nf.x = $",
    "partial": "f = functools.partial(max, $)",
    "library decorator": "@torch.no_grad()\ndef f(): return $",
    "borrowed name": "X = $\n@functools.wraps(torch.nn.functional.relu)\ndef f(): return X",
    "no module": "exec('def f(): return X', scope := {'X': $}); f = scope['f']",
    "wrapper object": "class W:\n def __init__(s): functools.update_wrapper(s, len); s.x = $\nf = W()",
    "special method": "class A:\n def __getitem__(self, i): return $\nf = A()",
    "base class": "class A:\n @property\n def x(self): return $\nclass B(A): pass\nf = B()",
    "made class": "f = dataclasses.make_dataclass('A', [], namespace={'x': $})()",
    "attribute beside fields": "@dataclasses.dataclass\nclass A:\n x = 0\nf = A(); f.x = $",
    "slots": "class A:\n __slots__ = 'x',\nf = A(); f.x = $",
    "enum": "class A(enum.Enum):\n x = $\nf = lambda: A.x",
    "named tuple": "f = collections.namedtuple('A', ['a$'])(0)",
    "bound builtin": "f = {'x': $}.get",
    "ufunc": "f = [np.log, np.log2][$ - 2]",
    "torch function": "f = [torch.exp, torch.exp2][$ - 2]",
    "deque": "f = collections.deque([$])",
    "default dict": "f = collections.defaultdict(lambda: $)",
    "set": "f = {'a', 'b', $}",
    "pattern": "f = re.compile('$')",
    "array": "f = np.zeros(5000); f[2500] = $",
    "scalar": "f = np.float32($)",
    "mask": "f = np.ma.array([0, 0], mask=[$ == 2, 0])",
    "tensor": "f = torch.tensor($, dtype=torch.bfloat16)",
    "torch module": "f = torch.nn.LeakyReLU($)",
    "generator's state": "f = np.random.default_rng($)",
    "file by path": "f = pathlib.Path('data.txt'); f.write_text('$')",
    "file by name": "pathlib.Path('data.txt').write_text('$')\nf = lambda: open('data.txt')",
    "nested folder": "f = pathlib.Path('a'); (f / 'b').mkdir(parents=True, exist_ok=True); (f / 'b/c').write_text('$')",
    "environment": "os.environ['SCALE'] = '$'\nf = lambda: os.environ['SCALE']",
    "module's state": "import outer\nouter.inner.X = $\nf = lambda: outer.g()",
    "late import": "import inner\ninner.X = $\ndef f():\n from outer import g\n return g()",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SCALE", "")
    Path("inner.py").write_text("X = 0")
    Path("outer.py").write_text("import inner\ndef g(): return inner.X")
    yield
    for name in ("inner", "outer", "installed"):
        sys.modules.pop(name, None)


def digest(source):
    Path("source.py").write_text(HEADER + source)
    return fingerprint(import_file(Path("source.py")).f)


@pytest.mark.parametrize("name", SOURCES)
def test_a_change_is_seen(name):
    first, again, changed = (SOURCES[name].replace("$", value) for value in "223")
    assert digest(first) == digest(f"# a comment\n{again}") != digest(changed)


def test_code_that_is_not_reached_makes_no_difference():
    assert digest("def f(): return 1") == digest("X = 1\ndef g(): return X\ndef f(): return 1")


def test_an_installed_package_counts_by_its_source_and_not_its_version(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages" / "installed").mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    found = set()
    for value in (2, 30):
        (package / "__init__.py").write_text(f"__version__ = '1'\ndef f(): return {value}")
        digests.package_digest.cache_clear()
        found.add(fingerprint(importlib.reload(importlib.import_module("installed")).f))
    assert len(found) == 2


@pytest.mark.parametrize("source", ["f = (x for x in 'ab')", "f = torch.eye(2).to_sparse()", "f = []; f.append(f)"])
def test_what_cannot_be_seen_is_refused(source):
    with pytest.raises(Opaque):
        digest(source)


def test_a_large_file_is_read_again_only_when_it_changes(monkeypatch):
    monkeypatch.setenv("HYPOTEST_DIR", ".")
    monkeypatch.setattr(digests, "LARGE_FILE", 1)
    monkeypatch.setattr(digests, "SETTLED_NS", 0)
    (path := Path("weights")).write_text("a")
    before, stat = digests.files_digest([path]), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(digests, "_read_digest", None)
        assert digests.files_digest([path]) == before
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_text("b")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert digests.files_digest([path]) != before
