"""What a function, class or module consists of, for a fingerprint."""

import dis
import functools
import os
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from hypotest.record.digests import is_library, package_digest, plugin_packages

IMMUTABLE_TYPE = 1 << 8  # the flag of classes that are written in C


def _is_open(package: str) -> bool:
    """Whether to look inside a package's code."""
    return package in {"__main__", *plugin_packages()} or not is_library(package)


def definition(value: Any) -> list[Any]:
    """A function's module is that of its globals, since a decorator may have copied another's name onto it."""
    if isinstance(value, FunctionType):
        module = str(value.__globals__.get("__name__"))
    else:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    package, name = module.partition(".")[0], getattr(value, "__qualname__", "")
    own = _is_open(package)
    has_source = not own or hasattr(sys.modules.get(package), "__path__")
    parts: list[Any] = [name, *([module, package_digest(package)] if has_source else [])]
    if isinstance(value, ModuleType):
        return parts + ([item for item in vars(value).items() if not item[0].startswith("__")] if own else [])
    found = functools.reduce(lambda outer, part: getattr(outer, part, None), name.split("."), sys.modules.get(module))
    if not own and found is value:
        return parts
    if isinstance(value, type):
        return [*parts, value.__bases__, _members(value)] if not value.__flags__ & IMMUTABLE_TYPE else parts
    cells = [_contents(cell) for cell in value.__closure__ or ()]
    parts += [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells]
    return parts + (list(_reached(value.__code__, value.__globals__)) if own else [])


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _members(kind: type) -> list[tuple[str, Any]]:
    """Of the double-underscore names, only methods: the others are Python's bookkeeping."""
    methods = FunctionType | staticmethod | classmethod
    return [
        item for item in vars(kind).items() if isinstance(item[1], methods) or not item[0].startswith(("__", "_abc"))
    ]


def _reached(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    """The globals that the code names, the environment variables, and the modules that it imports as it runs."""
    names = set(code.co_names)
    if names & {"globals", "eval", "exec"}:
        names |= {name for name in scope if not name.startswith("__")}
    yield [(name, scope[name]) for name in sorted(names & scope.keys())]
    if names & {"environ", "getenv"}:
        texts = [*code.co_consts, *(scope[name] for name in sorted(names & scope.keys()))]
        yield [os.environ.get(text) for text in texts if isinstance(text, str)]
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield _imported(step.argval, scope, wanted.argval, level.argval)
    for inner in code.co_consts:
        yield from _reached(inner, scope) if isinstance(inner, CodeType) else ()


def _imported(name: str, scope: dict[str, Any], wanted: Any, level: int) -> Any:
    if not level and not _is_open(package := name.partition(".")[0]):
        return package_digest(package)
    try:
        return __import__(name, scope, None, wanted, level)
    except ImportError:
        return None
