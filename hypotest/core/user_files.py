"""Runs users' Python files: hypotheses and plugins."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib import machinery, util
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDER_PACKAGE = "hypotest_folder_"


def import_file(path: Path) -> ModuleType:
    """Run a Python file as a module of its own, from its text as it is now.

    It can import the modules beside it, as a script can. They go in a package of that folder's own, so sys.path stays
    as it is, and two folders can use the same names.
    """
    path = path.resolve()
    name = f"hypotest_file_{path.stem}_{_tag(path)}"
    _forget_if_edited(path.parent)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _run(path.read_bytes(), module, _Redirect(path.parent, but=path.stem))
    return module


def _tag(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:8]


def _run(source: bytes, module: ModuleType, redirect: "_Redirect") -> None:
    file = str(module.__file__)
    tree = ast.fix_missing_locations(redirect.visit(ast.parse(source, file)))
    vars(module)["__beside__"] = partial(_is_beside, str(redirect.folder))
    exec(compile(tree, file, "exec", dont_inherit=True), vars(module))


class _Redirect(ast.NodeTransformer):
    """Sends each import of a name that the folder has to the folder's package, if `__beside__(name)` agrees.

    The choice is in the code itself, so it also holds in a function that runs later, or on a Ray worker.
    """

    def __init__(self, folder: Path, but: str | None = None) -> None:
        self.folder, self._package = folder, FOLDER_PACKAGE + _tag(folder)
        self._names = {path.name.partition(".")[0] for path in folder.iterdir()} - {but, *sys.stdlib_module_names}

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if node.level or not node.module:
            return node
        return self._either(node.module, [ast.ImportFrom(f"{self._package}.{node.module}", node.names, 0)], node)

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements = []
        for alias in node.names:
            top = alias.name.partition(".")[0]
            own = [ast.alias(f"{self._package}.{alias.name}", alias.asname or top)]
            if not alias.asname and alias.name != top:
                own.append(ast.alias(f"{self._package}.{top}", top))
            statements.append(self._either(alias.name, [ast.Import(own)], ast.copy_location(ast.Import([alias]), node)))
        return statements

    def _either(self, name: str, own: list[ast.stmt], usual: ast.stmt) -> ast.stmt:
        if (top := name.partition(".")[0]) not in self._names:
            return usual
        test = ast.Call(ast.Name("__beside__", ast.Load()), [ast.Constant(top)], [])
        return ast.copy_location(ast.If(test, own, [usual]), usual)


def _is_beside(folder: str, name: str) -> bool:
    """Whether to import `name` from the folder's package, which is then ready.

    A folder without __init__.py yields to an installed module, as it does for a script. What the usual import already
    gives, such as a checkout's own package, is not loaded twice.
    """
    package = FOLDER_PACKAGE + _tag(Path(folder))
    if f"{package}.{name}" in sys.modules:
        return True
    if (own := machinery.PathFinder.find_spec(name, [folder])) is None:
        return False
    usual = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else util.find_spec(name)
    if usual and usual.origin:
        same = own.origin and Path(own.origin).resolve() == Path(usual.origin).resolve()
        if not own.origin or (same and (name in sys.modules or own.submodule_search_locations)):
            return False
    if _HelperFinder not in sys.meta_path:
        sys.meta_path.insert(0, _HelperFinder)
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [folder]
    return True


class _HelperFinder:
    """Answers only for the modules in folders' packages."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> machinery.ModuleSpec | None:
        spec = machinery.PathFinder.find_spec(name, path) if name.startswith(FOLDER_PACKAGE) else None
        if spec and isinstance(spec.loader, machinery.SourceFileLoader):
            spec.loader = _HelperLoader(name, spec.loader.path)
        return spec


class _HelperLoader(machinery.SourceFileLoader):
    """A helper's own imports are redirected too, so no bytecode is cached."""

    def exec_module(self, module: ModuleType) -> None:
        self.source = Path(self.path).read_bytes()
        _run(self.source, module, _Redirect(Path(sys.modules[self.name.partition(".")[0]].__path__[0])))

    def edited(self) -> bool:
        return not Path(self.path).is_file() or Path(self.path).read_bytes() != self.source


def _forget_if_edited(folder: Path) -> None:
    """A folder's files share their helpers until one is edited, as in a notebook. Then all are imported anew."""
    importlib.invalidate_caches()
    names = [name for name in list(sys.modules) if name.partition(".")[0] == FOLDER_PACKAGE + _tag(folder)]
    loaders = [sys.modules[name].__loader__ for name in names]
    if any(isinstance(loader, _HelperLoader) and loader.edited() for loader in loaders):
        for name in names:
            del sys.modules[name]
