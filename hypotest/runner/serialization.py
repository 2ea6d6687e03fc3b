"""What a Ray worker is sent, and how it turns that back into a plan. Checks are sent as planned, never planned anew."""

import functools
import io
import os
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from hypotest.core.digests import Opaque, digest, path_digest, places_of, source_digest
from hypotest.core.errors import InputError, located
from hypotest.core.record_files import versions
from hypotest.core.registry import Registry
from hypotest.lab.lab import Lab
from hypotest.lab.metrics import Metric
from hypotest.models.source import ModelSource, open_model
from hypotest.runner.evidence.units import Unit, Values, measure
from hypotest.runner.plan.plan import Plan

KEPT_MODELS, KEPT_PLANS = 2, 16


def pack_model(plan: Plan) -> bytes:
    """A hub name or a folder is sent as text, and a loaded model is pickled."""
    model, source = plan.hypothesis.model, plan.lab.model
    if isinstance(model, str | os.PathLike):
        model = str(Path(source.name).resolve()) if Path(source.name).is_dir() else source.name
    options = plan.hypothesis.model_options | {"revision": source.requested_revision}
    return _pickled(plan, (model, source.family, source.tokenizer, options, source.weights))


def pack_plan(plan: Plan) -> bytes:
    lab = plan.lab
    hypothesis = plan.hypothesis.replace(model=None, tokenizer=None, task=lab.task)
    bare = replace(plan, hypothesis=hypothesis, lab=None)  # type: ignore[arg-type]
    paths: list[str] = []
    for _, check in plan.checks:
        with suppress(Opaque):
            paths += digest(check.inputs).paths
    return _pickled(plan, (bare, lab.metric, lab.memory, paths, _identity(plan, paths)))


def _identity(plan: Plan, paths: list[str]) -> dict[str, str]:
    """What is not sent, and so must be the same on a worker."""
    used = {type(experiment).__module__.partition(".")[0] for experiment in plan.experiments.values()}
    packages = sorted(name for name in {"hypotest", *used} if _is_installed(name))
    identity: dict[str, str] = {f"the source of {name}": source_digest(name) for name in packages}
    identity |= {f"the version of {name}": version.partition("+")[0] for name, version in versions().items()}
    return identity | {f"the file or folder {path}": path_digest(path) for path in paths}


def _is_installed(package: str) -> bool:
    """Whether a top-level package is hypotest, a plugin, Python's or a library. Anything else is the user's own."""
    if package in _known_packages():
        return True
    return any({"site-packages", "dist-packages"} & set(place.parts) for place in places_of(package))


@functools.cache
def _known_packages() -> set[str]:
    plugins = (entry.module.partition(".")[0] for entry in metadata.entry_points(group="hypotest"))
    return {"hypotest", *plugins, *sys.stdlib_module_names, *(name.replace("-", "_") for name in versions())}


def _pickled(plan: Plan, value: Any) -> bytes:
    """The user's own modules go by value, so a worker needs neither hypothesis files nor -p plugins."""
    from ray import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, functools.cached_property):
                return functools.cached_property, (item.func,), {"attrname": item.attrname}
            if isinstance(item, functools._lru_cache_wrapper) and item.__module__.partition(".")[0] in own:
                return functools.lru_cache, (item.__wrapped__,)
            return super().reducer_override(item)

    names = [name for name, module in list(sys.modules.items()) if "." not in name and isinstance(module, ModuleType)]
    own = {name for name in names if name == "__main__" or not _is_installed(name)}
    added = {name for name in own if sys.modules[name].__name__ == name} - cloudpickle.list_registry_pickle_by_value()
    buffer = io.BytesIO()
    try:
        for name in added:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        Pickler(buffer).dump(value)
    except Exception as error:
        raise InputError(f"{plan.hypothesis.place}, {plan.name}: cannot be sent to Ray's workers: {error}") from error
    finally:
        for name in added:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return buffer.getvalue()


class _Metrics(Registry):
    """A worker loads no plugins: its labs need only the metrics' names."""

    def __init__(self, metrics: dict[str, Metric]) -> None:
        self._metrics = metrics

    def named(self, hook: str, kind: type, attribute: str = "name") -> dict[str, Any]:
        return self._metrics if kind is Metric else {}


class Worker:
    """Measures units. It holds only caches, which `fetch` refills, so a dead worker can be replaced by a new one."""

    def __init__(self, device: str, fetch: Callable[[Any], bytes]) -> None:
        self._device, self._fetch = device, fetch
        self._model = functools.lru_cache(KEPT_MODELS)(self._unpack_model)
        self._plan = functools.lru_cache(KEPT_PLANS)(self._unpack_plan)

    def ready(self) -> None:
        """Returns once the worker has started."""

    def measure(self, shipped: tuple[Any, Any], unit: Unit) -> Values:
        with located(f"on the Ray worker at {socket.gethostname()}"):
            plan = self._plan(*shipped)
        return measure(plan, unit)

    def _unpacked(self, reference: Any) -> Any:
        try:
            return pickle.loads(self._fetch(reference))
        except ImportError as error:
            raise InputError(f"{error}. Install the same packages on every machine.") from error

    def _unpack_model(self, reference: Any) -> ModelSource:
        model, family, tokenizer, options, weights = self._unpacked(reference)
        source = open_model(model, {family.model_type: family} if family else {}, tokenizer, self._device, **options)
        if source.weights != weights:
            raise InputError(f"the weights of {source.name} differ from those where the run was started.")
        if self._model.cache_info().currsize == KEPT_MODELS:
            self._plan.cache_clear()  # they would keep the oldest model alive
        return source

    def _unpack_plan(self, model: Any, reference: Any) -> Plan:
        plan, metric, memory, paths, identity = self._unpacked(reference)
        for what, value in _identity(plan, paths).items():
            if identity.get(what, value) != value:
                raise InputError(f"{what} differs from that where the run was started.")
        options = {"metric": metric, "memory": memory, "seed": plan.hypothesis.seed, "plugins": _Metrics(plan.metrics)}
        lab = Lab(self._model(model), plan.hypothesis.task, **options)
        return replace(plan, lab=lab.split(plan.split.calibration, plan.split.reserve))
