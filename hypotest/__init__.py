"""hypotest: declare a circuit hypothesis, and try to falsify it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hypotest import tasks as tasks
    from hypotest import testing as testing
    from hypotest.analysis import attribution_graphs as attribution_graphs
    from hypotest.analysis import discovery as discovery
    from hypotest.analysis import instruments as instruments
    from hypotest.analysis import sae as sae
    from hypotest.analysis.attribution_graphs import attribution_graph as attribution_graph
    from hypotest.analysis.direction import Direction as Direction
    from hypotest.analysis.recovery import Recovery as Recovery
    from hypotest.analysis.steering_vector import SteeringVector as SteeringVector
    from hypotest.analysis.subspace import Subspace as Subspace
    from hypotest.api import Result as Result
    from hypotest.api import read_record as read_record
    from hypotest.api import run as run
    from hypotest.api import run_across as run_across
    from hypotest.core.architecture import Architecture as Architecture
    from hypotest.core.attributes import Attribute as Attribute
    from hypotest.core.circuit import Circuit as Circuit
    from hypotest.core.circuit import Edge as Edge
    from hypotest.core.circuit import Node as Node
    from hypotest.core.edits import Add as Add
    from hypotest.core.edits import Apply as Apply
    from hypotest.core.edits import Isolate as Isolate
    from hypotest.core.edits import Knockout as Knockout
    from hypotest.core.edits import Noise as Noise
    from hypotest.core.edits import Patch as Patch
    from hypotest.core.edits import PatchPath as PatchPath
    from hypotest.core.edits import Project as Project
    from hypotest.core.edits import RandomChange as RandomChange
    from hypotest.core.edits import Rows as Rows
    from hypotest.core.edits import Trace as Trace
    from hypotest.core.edits import Transfer as Transfer
    from hypotest.core.errors import InputError as InputError
    from hypotest.core.hooks import hookimpl as hookimpl
    from hypotest.core.outcomes import Outcome as Outcome
    from hypotest.core.outcomes import Verdict as Verdict
    from hypotest.core.record import Curve as Curve
    from hypotest.core.sites import Site as Site
    from hypotest.data.circuits.files import read_circuit as read_circuit
    from hypotest.data.circuits.files import write_circuit as write_circuit
    from hypotest.data.task import Task as Task
    from hypotest.experiments.checks import Check as Check
    from hypotest.experiments.checks import Controls as Controls
    from hypotest.experiments.checks import Experiment as Experiment
    from hypotest.experiments.checks import Notes as Notes
    from hypotest.experiments.hypothesis import Hypothesis as Hypothesis
    from hypotest.experiments.matching import matched_controls as matched_controls
    from hypotest.lab.generated import Generated as Generated
    from hypotest.lab.lab import Lab as Lab
    from hypotest.lab.metrics import Metric as Metric
    from hypotest.lab.prediction import Prediction as Prediction
    from hypotest.models.family import Family as Family

# Each name is imported on first use, so that importing the package does not load torch.
_HOMES = {
    "data.circuits.files": "read_circuit write_circuit",
    "core.errors": "InputError",
    "core.hooks": "hookimpl",
    "core.architecture": "Architecture",
    "core.circuit": "Circuit Edge Node",
    "core.attributes": "Attribute",
    "analysis.attribution_graphs": "attribution_graph",
    "analysis.direction": "Direction",
    "analysis.steering_vector": "SteeringVector",
    "analysis.subspace": "Subspace",
    "analysis.recovery": "Recovery",
    "experiments.hypothesis": "Hypothesis",
    "core.sites": "Site",
    "core.edits": "Add Apply Isolate Knockout Noise Patch PatchPath Project RandomChange Rows Trace Transfer",
    "lab.generated": "Generated",
    "lab.lab": "Lab",
    "lab.metrics": "Metric",
    "lab.prediction": "Prediction",
    "models.family": "Family",
    "experiments.checks": "Check Controls Experiment Notes",
    "experiments.matching": "matched_controls",
    "core.outcomes": "Outcome Verdict",
    "core.record": "Curve",
    "api": "Result read_record run run_across",
    "data.task": "Task",
}
_SUBPACKAGES = {
    "attribution_graphs": "analysis.attribution_graphs",
    "discovery": "analysis.discovery",
    "instruments": "analysis.instruments",
    "sae": "analysis.sae",
    "tasks": "tasks",
    "testing": "testing",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"hypotest.{_SUBPACKAGES[name]}")
    if name not in _MODULES:
        raise AttributeError(f"module 'hypotest' has no attribute {name!r}")
    return getattr(import_module(f"hypotest.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_SUBPACKAGES])
