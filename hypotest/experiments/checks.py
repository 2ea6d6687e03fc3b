"""What a plugin provides: experiments that plan checks. A check measures, and never decides."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hypotest.core.attributes import Attribute
from hypotest.core.circuit import Circuit, Edge, Node
from hypotest.core.edits import Edits
from hypotest.core.errors import InputError, choose
from hypotest.core.record import Curve, Sample
from hypotest.core.record_files import json_data
from hypotest.core.registry import Registry
from hypotest.stats.controls import SMALLEST_POOL

if TYPE_CHECKING:
    from hypotest.experiments.hypothesis import Hypothesis
    from hypotest.lab.lab import Lab


class Experiment:
    """Subclass this, usually as a frozen dataclass: its attributes are its options, and go in the record."""

    name: ClassVar[str]
    claims: ClassVar[Sequence[str]] = ()  # those that it can test, for listings and for suggestions after a typo
    node_attributes: ClassVar[Sequence[Attribute]] = ()  # those that it adds to what a graph's nodes may have
    rank: ClassVar[int] = 100  # default claims are listed and tested by their experiments' ranks, the lowest first

    @property
    def needs_corrupt(self) -> bool:
        """Whether its checks read corrupt prompts. If so, a task without them is refused before the weights load."""
        return False

    def default_claims(self, circuit: Circuit) -> Iterable[str]:
        """The claims that a hypothesis with this graph makes if it lists none."""
        return ()

    def checks(self, hypothesis: Hypothesis) -> Iterable[Check]:
        """The hypothesis's checks, planned without the model. Those of claims that it does not make are dropped."""
        raise NotImplementedError(f"{type(self).__name__} must define checks(hypothesis).")

    def variants(self) -> Mapping[str, Experiment]:
        """Other reasonable settings of this experiment, by name, which `--vary` tries."""
        return {}


def options_of(experiment: Experiment) -> dict[str, Any]:
    """An experiment's options as JSON data."""
    return json_data({name: value for name, value in vars(experiment).items() if not name.startswith("_")})


@dataclass(frozen=True)
class Controls:
    """A null distribution for a check: alternatives to its candidate, such as random heads, which it must beat.

    `draw(lab, rng)` gives one at random. `pool(lab)` may give all of them but the candidate, where they are few.
    `nth(lab, n)` may give the nth of an endless series of draws, for controls that are best made many at a time.
    `missing` says why there can be none: the plan then leaves this control out, and the verdict's scope says so.
    `shuffled` says that they come from shuffled labels, so that the candidate must be in their top twentieth.
    """

    SMALLEST_POOL: ClassVar[int] = SMALLEST_POOL  # with the candidate; a smaller one can decide nothing
    LARGEST_POOL: ClassVar[int] = 78  # a larger one is sampled, which then costs less

    name: str
    draw: Callable[[Lab, np.random.Generator], Any]
    pool: Callable[[Lab], Sequence[Any] | None] | None = None
    missing: str | None = None
    shuffled: bool = False
    nth: Callable[[Lab, int], Any] | None = None


@dataclass(frozen=True)
class Notes:
    """What a check reports beside its effect.

    `withhold` is a reason for which it can be neither passed nor failed, and `cannot_fail` one for which a failure
    would say nothing of the claim. `methods` is a sentence, or several, for the report's methods paragraph.
    `data` is JSON data to keep in the record, and `remark` a sentence to show beside the verdict.
    """

    facts: Mapping[str, float | int | str | bool | None] = field(default_factory=dict)
    curve: Curve | None = None
    withhold: str | None = None
    cannot_fail: str | None = None
    methods: str | Sequence[str] = ()
    samples: Sequence[Sample] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    remark: str | None = None


@dataclass(frozen=True)
class Check:
    """`measure(lab, candidates)` gives each candidate's effect on each of the lab's prompts, in the metric's units.

    As a share of the gap, the effect of `candidate` must be `above` one threshold, `below` one, or both, and it must
    beat its `controls`. The gap is clean minus corrupt, unless `gap(lab)` gives another for each prompt.

    `runs(lab, candidate)` names the edits, on the prompts `on`, from which its effect comes. Where the metric is on
    generated text, theirs is then shown in the report, and must be fluent.
    """

    claim: str
    subject: str
    measure: Callable[[Lab, Sequence[Any]], np.ndarray]
    candidate: Any = None
    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    controls: Controls | Sequence[Controls] = ()
    absolute: bool = False  # test the mean size of the prompts' effects, which cannot cancel
    recovery: bool = False  # each prompt's effect should equal its gap, so the mean absolute error is shown
    side_condition: bool = False  # it is not the claim's own effect, so a rival is not compared on it
    dose: Hashable = None  # the size of its intervention, where the user sets it; a rival is compared only at the same
    gap: Callable[[Lab], np.ndarray] | None = None
    share_of: str = "the gap"  # what `gap` is, in a sentence
    notes: Callable[[Lab], Notes] | None = None  # called once, on the first batch of test prompts
    mend: Callable[[Lab], list[str]] | None = None  # called on the calibration rows if the check fails
    runs: Callable[[Lab, Any], Mapping[str, Edits]] | None = None
    on: str = "clean"
    about: Sequence[Node | Edge] = ()  # the parts of the graph that it tests; by default, all nodes
    covers: Sequence[str] = ()  # the attributes of those parts that it tests: "sign", or a plugin's
    uses: str | None = None  # "means", "donors" or "fits": set aside enough rows for them
    scope: str | None = None  # a sentence for the verdict's scope
    inputs: Any = None  # anything else that the values depend on, such as a Path, so that a change recomputes them

    def __post_init__(self) -> None:
        if self.uses is not None:
            choose("value for uses", self.uses, ("means", "donors", "fits"))
        if not self.has_threshold and not self.all_controls:
            raise InputError(f"the check of {self.subject} has no threshold (above=, below=) and no controls.")
        if not np.isfinite([self.above or 0, self.below or 0]).all():
            raise InputError(f"the check of {self.subject} has a threshold that is not a finite number.")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise InputError(f"the check of {self.subject} cannot be above {self.above} and below {self.below}.")

    def notes_on(self, lab: Lab) -> Notes:
        """Its notes, made once for all the checks that are derived from it."""
        notes = self.notes
        return lab.remember(("notes", id(notes)), lambda: (notes, notes(lab)))[1] if notes else Notes()

    @property
    def has_threshold(self) -> bool:
        return self.above is not None or self.below is not None

    @property
    def all_controls(self) -> list[Controls]:
        return [self.controls] if isinstance(self.controls, Controls) else list(self.controls)


def experiments_of(registry: Registry) -> dict[str, Experiment]:
    return registry.named("hypotest_experiments", Experiment)
