"""Finds plugins and asks them what they provide."""

import importlib
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from hypotest.core import hooks
from hypotest.core.errors import InputError, choose
from hypotest.core.user_files import import_file

CORE_PLUGINS = ("hypotest.lab.metrics", "hypotest.models.families", "hypotest.data.circuits.readers")
T = TypeVar("T")
HOOKS = [name for name in vars(hooks) if name.startswith("hypotest_")]


class Registry:
    """The installed plugins, and any `extra` ones: files, module names or objects."""

    def __init__(self, extra: Any = ()) -> None:
        listed = list(extra) if isinstance(extra, Iterable) and not isinstance(extra, str) else [extra]
        self.extra: list[Any] = list({_identity(plugin): plugin for plugin in listed}.values())
        self._manager = pluggy.PluginManager("hypotest")
        self._manager.add_hookspecs(hooks)
        for module in CORE_PLUGINS:
            self._manager.register(importlib.import_module(module), module)
        for entry in sorted(metadata.entry_points(group="hypotest"), key=lambda entry: entry.name):
            with _loading(f"{entry.name} ({entry.value})"):
                self._register(entry.load(), entry.value)
        for plugin in self.extra:
            name = os.fspath(plugin) if isinstance(plugin, str | os.PathLike) else None
            with _loading(name or repr(plugin)):
                self._register(plugin if name is None else _imported(name), name)

    def _register(self, plugin: Any, name: str | None) -> None:
        if self._manager.is_registered(plugin):
            return
        self._manager.register(plugin, name)
        marked = []
        for caller in self._manager.get_hookcallers(plugin) or ():
            if not all(found.optionalhook for found in caller.get_hookimpls()):
                choose("hook", caller.name, HOOKS)
            marked.append(caller.name)
        if unmarked := [hook for hook in HOOKS if hasattr(plugin, hook) and hook not in marked]:
            raise InputError(f"{unmarked[0]} would never be called. Mark it with @ht.hookimpl.")
        if not marked:
            raise InputError("it implements no hook. Mark hypotest_experiments with @ht.hookimpl.")

    def provided(self, hook: str, kind: type) -> list[tuple[str, Any]]:
        """Each object that the hook returns, with its plugin's name."""
        found = []
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            with _loading(implementation.plugin_name):
                if implementation.wrapper or implementation.hookwrapper:
                    raise InputError(f"{hook} cannot be a wrapper, as each plugin is asked on its own.")
                returned = implementation.function() or []
                for item in returned if isinstance(returned, Iterable) else [returned]:
                    if not isinstance(item, kind):
                        raise InputError(f"{hook} must return ht.{kind.__name__} objects, not {item!r}.")
                    found.append((implementation.plugin_name, item))
        return found

    def named(self, hook: str, kind: type[T], attribute: str = "name") -> dict[str, T]:
        """The objects that the hook returns, by their names, which must be unique."""
        owners: dict[str, str] = {}
        items = {}
        for plugin, item in self.provided(hook, kind):
            name = getattr(item, attribute, None)
            if not name:
                raise InputError(f"plugin {plugin}: {type(item).__name__} has no {attribute}.")
            if name in items:
                raise InputError(f"plugins {owners[name]} and {plugin} both provide {name!r}. Rename or remove one.")
            owners[name], items[name] = plugin, item
        return items

    def readers(self) -> list[str]:
        """The plugins that read circuit files, in the order in which they are asked."""
        return [found.plugin_name for found in reversed(self._manager.hook.hypotest_read_circuit.get_hookimpls())]

    def read_circuit(self, path: Path, top: int | None) -> Any:
        """The graph from the first plugin that knows the file's format, or None."""
        return self._manager.hook.hypotest_read_circuit(path=path, top=top)


def registry_of(plugins: "Registry | Iterable[Any]") -> Registry:
    return plugins if isinstance(plugins, Registry) else Registry(plugins)


def _identity(plugin: Any) -> object:
    """Equal for two spellings of one file."""
    return Path(plugin).resolve() if isinstance(plugin, str | os.PathLike) else id(plugin)


def _imported(name: str) -> ModuleType:
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise InputError("there is no such file.")
        return import_file(Path(name))
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError("a plugin is a .py file, or the name of an installed module.")
    return importlib.import_module(name)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"plugin {name} failed to load: {cause}{_place(error)}") from error


def _place(error: BaseException) -> str:
    """The line of the plugin's own code that was running, if any was."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>" or frame.name in HOOKS]
    return f" ({own[0].filename}:{own[0].lineno})" if own else ""
