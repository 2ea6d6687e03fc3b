"""Stored measurements: one file for each unit, named by a digest of all that affects it."""

import json
from functools import cached_property
from pathlib import Path

from hypotest.evidence.units import Unit, Values
from hypotest.plan.plan import Plan
from hypotest.record.files import versions, write_atomically
from hypotest.record.fingerprint import Opaque, fingerprint, package_digest


class Store:
    """Writes are atomic and the same key always has the same contents, so runs can share a folder."""

    def __init__(self, folder: Path, plan: Plan, fresh: bool) -> None:
        self._folder, self._plan, self._fresh = folder, plan, fresh

    @cached_property
    def _keys(self) -> dict[int, str | None]:
        """For each check, and for -1, the gap. None if it depends on something that cannot be digested."""
        plan, lab, hypothesis = self._plan, self._plan.lab, self._plan.hypothesis
        model = lab.model.weights, lab.model.config.to_json_string(), lab.model.family, lab.model.device
        rows = lab.task.rows, repr(lab.prompts.encoded), plan.split, plan.prompts
        shared = _digest(model, rows, lab.metric, lab.seed, lab.memory, versions(), package_digest("hypotest"))
        graph = _digest(shared, hypothesis.circuit, hypothesis.claims)
        experiments = {name: _digest(graph, experiment) for name, experiment in plan.experiments.items()}
        keys, counts = {-1: shared}, dict.fromkeys(experiments, 0)
        for index, (name, check) in enumerate(plan.checks):
            counts[name] += 1
            keys[index] = _digest(experiments[name], counts[name], check.claim, check.subject, check.inputs)
            if None in (shared, graph, experiments[name]):
                keys[index] = None
        return keys

    def _path(self, unit: Unit) -> Path | None:
        key = self._keys[unit.check]
        return None if key is None else self._folder / key[:32] / f"{unit.kind}-{unit.control}-{unit.step}.json"

    def get(self, unit: Unit) -> Values | None:
        try:
            return json.loads(path.read_bytes()) if not self._fresh and (path := self._path(unit)) else None
        except (OSError, ValueError):
            return None

    def put(self, unit: Unit, values: Values) -> None:
        if "crash" not in values and (path := self._path(unit)):
            write_atomically(path, json.dumps(values))


def _digest(*values: object) -> str | None:
    try:
        return fingerprint(values)
    except (Opaque, RecursionError):
        return None
