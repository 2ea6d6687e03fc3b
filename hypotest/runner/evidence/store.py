"""Stored measurements: one file for each unit, named by a digest of all that is known to affect it."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypotest.core.attributes import recorded
from hypotest.core.digests import OWN_PACKAGES, Digest, Opaque, digest, source_digest
from hypotest.core.record_files import versions, write_atomically
from hypotest.runner.evidence.units import Unit, Values
from hypotest.runner.plan.plan import Plan

GAP = -1


class Store:
    """Writes are atomic, so runs can share a folder.

    A check that runs only hypotest's own code is kept for good. A user's code may read anything, so its
    measurements are provisional: they are deleted when the run ends, and a resumed run reuses them only after one of
    each kind has been measured again and agrees. What cannot be digested is not stored; `unstored` says why.
    """

    def __init__(self, folder: Path, plan: Plan, fresh: bool, device: str) -> None:
        self._fresh, self._unfinished = fresh, folder / "unfinished"
        self.unstored: list[str] = []
        self.reused = 0
        self._stems: dict[int, Path] = {}
        self._agreed: set[tuple[object, ...]] = set()
        self._to_compare: dict[Unit, str] = {}
        if not (shared := self._digest("every experiment", _shared(plan), device)):
            return
        self._stems[GAP] = self._stem(folder, plan, [shared], "gap")
        for name in plan.experiments:
            if own := self._digest(name, *_own(plan, name)):
                indices = [index for index, (owner, _) in enumerate(plan.checks) if owner == name]
                self._stems |= {index: self._stem(folder, plan, [shared, own], n) for n, index in enumerate(indices)}
        if fresh:
            self.drop_provisional()  # else one new batch that agrees would let the older ones be reused

    def _digest(self, what: str, *values: object) -> Digest | None:
        try:
            return digest(values)
        except Opaque as error:
            self.unstored.append(f"{what} is measured anew in each run, as its inputs cannot be digested ({error})")
            return None

    def _stem(self, folder: Path, plan: Plan, digests: list[Digest], label: object) -> Path:
        keys = [found.key[:32] for found in digests]
        if any(found.foreign for found in digests):
            return self._unfinished / digest((keys, label, plan.name, plan.hypothesis.statement)).key[:32]
        return folder.joinpath(*keys, str(label))

    def _path(self, unit: Unit) -> Path | None:
        stem = self._stems.get(unit.check)
        numbers = "-".join(map(str, (unit.control, unit.step, unit.batch, *unit.only)))
        return stem and stem.with_name(f"{stem.name}-{unit.kind}-{numbers}.json")

    def get(self, unit: Unit) -> Values | None:
        if self._fresh or not (path := self._path(unit)):
            return None
        try:
            stored = path.read_text(encoding="ascii")
            values = json.loads(stored)["values"]
        except (OSError, ValueError, LookupError, TypeError):
            return None
        if stored != _sealed(values):
            return None
        if path.parent == self._unfinished and _kind(unit) not in self._agreed:
            self._to_compare[unit] = stored
            return None
        self.reused += 1
        return values

    def put(self, unit: Unit, values: Values) -> None:
        if (stored := self._to_compare.pop(unit, None)) == _sealed(values):
            self._agreed.add(_kind(unit))
        elif stored is not None:
            self.drop_provisional()
        if "crash" not in values and (path := self._path(unit)):
            write_atomically(path, _sealed(values))

    def drop_provisional(self) -> None:
        names = {stem.name for stem in self._stems.values() if stem.parent == self._unfinished}
        for path in self._unfinished.glob("*.json") if names else ():
            if path.name.partition("-")[0] in names:
                path.unlink(missing_ok=True)


def _kind(unit: Unit) -> tuple[object, ...]:
    return unit.check, unit.kind, unit.control


def _sealed(values: Values) -> str:
    """With a checksum, so that a damaged file is measured again."""
    return json.dumps({"sha256": hashlib.sha256(json.dumps(values).encode()).hexdigest(), "values": values})


def _shared(plan: Plan) -> list[Any]:
    """All that a check can reach through its lab."""
    lab, model = plan.lab, plan.lab.model
    places = repr([[cell for column, cell in row.items() if column[:1] == "@"] for row in lab.task])  # quicker as text
    rows = [{column: cell for column, cell in row.items() if column[:1] != "@"} for row in lab.task]
    return [
        (model.weights, model.config.to_json_string(), model.family, _structure(plan.hypothesis.model)),
        (model.dtype, model.backend, plan.hypothesis.backend, model.revision),
        (type(model.tokenizer), model.tokenizer.backend_tokenizer.to_str(), model.tokenizer.bos_token_id),
        (repr(lab.prompts.encoded), places, rows, lab.task.bos, lab.task.join, plan.split, plan.prompts),
        (lab.metric, lab.seed, lab.memory, versions(), [source_digest(package) for package in OWN_PACKAGES]),
    ]


def _own(plan: Plan, name: str) -> list[Any]:
    """What one experiment plans from. What an attribute does not record counts through the checks' `inputs`."""
    circuit, declared = plan.hypothesis.circuit, plan.hypothesis.node_attributes
    nodes = [replace(node, attributes=recorded(node, declared)) for node in circuit.nodes]
    checks = [(c.claim, c.subject, c.inputs) for owner, c in plan.checks if owner == name]
    return [plan.experiments[name], nodes, circuit.edges, circuit.direct, checks]


def _structure(model: Any) -> list[Any]:
    """What a loaded model has besides its weights: its modules' classes, settings, buffers and hooks."""
    modules = model.modules() if hasattr(model, "modules") else ()
    return [
        (type(module), [item for item in vars(module).items() if item[0] not in ("_parameters", "_modules")])
        for module in modules
    ]
