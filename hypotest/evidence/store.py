"""Stored measurements: one file for each unit, named by a digest of all that affects it."""

import json
from pathlib import Path
from typing import Any

from hypotest.evidence.units import Unit, Values
from hypotest.plan.plan import Plan
from hypotest.record.digests import package_digest
from hypotest.record.files import versions, write_atomically
from hypotest.record.fingerprint import Opaque, fingerprint


class Store:
    """Writes are atomic and the same key always has the same contents, so runs can share a folder.

    What depends on something that cannot be digested is not stored; `unstored` says why.
    """

    def __init__(self, folder: Path, plan: Plan, fresh: bool, device: str) -> None:
        self._fresh = fresh
        self.unstored: list[str] = []
        self._folders: dict[int, Path] = {}
        if not (shared := self._digest("every experiment", _shared(plan), device)):
            return
        self._folders[-1] = folder / shared / "gap"
        for name, experiment in plan.experiments.items():
            checks = {index: check for index, (owner, check) in enumerate(plan.checks) if owner == name}
            if key := self._digest(name, name, plan.hypothesis.circuit, experiment, list(checks.values())):
                self._folders |= {index: folder / shared / key / str(number) for number, index in enumerate(checks)}

    def _digest(self, what: str, *values: object) -> str | None:
        try:
            return fingerprint(values)[:32]
        except Opaque as error:
            self.unstored.append(f"{what} is measured anew in each run, as its inputs cannot be digested ({error})")
            return None

    def _path(self, unit: Unit) -> Path | None:
        folder = self._folders.get(unit.check)
        numbers = "-".join(map(str, (unit.control, unit.step, unit.batch, *unit.only)))
        return folder and folder.with_name(f"{folder.name}-{unit.kind}-{numbers}.json")

    def get(self, unit: Unit) -> Values | None:
        try:
            return json.loads(path.read_bytes()) if not self._fresh and (path := self._path(unit)) else None
        except (OSError, ValueError):
            return None

    def put(self, unit: Unit, values: Values) -> None:
        if "crash" not in values and (path := self._path(unit)):
            write_atomically(path, json.dumps(values))


def _shared(plan: Plan) -> list[Any]:
    """All that a check can reach through its lab."""
    lab, model = plan.lab, plan.lab.model
    return [
        (model.weights, model.config.to_json_string(), model.family, _structure(plan.hypothesis.model)),
        (model.tokenizer.backend_tokenizer.to_str().encode(), repr(lab.prompts.encoded).encode()),
        (lab.task.rows, lab.task.bos, lab.task.join, plan.split, plan.prompts),
        (lab.metric, plan.metrics, lab.seed, lab.memory, versions(), package_digest("hypotest")),
    ]


def _structure(model: Any) -> list[Any]:
    """What a loaded model has besides its weights: its modules' classes, settings, buffers and hooks."""
    modules = model.modules() if hasattr(model, "modules") else ()
    return [
        (type(module), [item for item in vars(module).items() if item[0] not in ("_parameters", "_modules")])
        for module in modules
    ]
