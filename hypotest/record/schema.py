"""The record: all that a run measured and decided. Every view of a result is made from it alone."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel


class Verdict(StrEnum):
    SURVIVED = "survived"
    FALSIFIED = "falsified"
    INCONCLUSIVE = "inconclusive"


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Curve(BaseModel):
    """A line that a check wants drawn, such as a dose-response curve, with any others to draw faintly behind it."""

    x_label: str
    y_label: str
    x: list[float]
    y: list[float]
    background: dict[str, list[list[float]]] = {}


class ControlRecord(BaseModel):
    """The controls' scores, to set against the check's estimate. A loss is a control that did as well."""

    name: str
    scores: list[float] = []
    losses: int = 0
    exhaustive: bool = False


class CheckRecord(BaseModel):
    """A check against a threshold or, where `controls` is set, against controls.

    `estimate`, `interval`, `threshold` and control scores are shares of the gap. `threshold` is a number to be above
    or below, or a band to be inside, as `passes` says. An open end of the interval is null. `effects` and `gaps` are
    in the metric's units, for the first `prompts` of the hypothesis's test prompts; `estimate` is the ratio of their
    means. `nodes` and `edges` name the parts of the graph that the check is about.
    """

    experiment: str
    claim: str
    subject: str
    outcome: Outcome = Outcome.INCONCLUSIVE
    reason: str = ""
    estimate: float | None = None
    interval: tuple[float | None, float | None] | None = None
    threshold: float | tuple[float, float] | None = None
    passes: Literal["above", "below", "inside"] | None = None
    prompts: int = 0
    prompts_needed: int | None = None
    effects: list[float] = []
    gaps: list[float] = []
    scale: float | None = None
    clipped: float | None = None
    controls: ControlRecord | None = None
    nodes: list[str] = []
    edges: list[tuple[str, str]] = []
    facts: dict[str, float | int | str | bool | None] = {}
    curve: Curve | None = None
    suggestions: list[str] = []
    error: str | None = None


class GapRecord(BaseModel):
    """The check that the clean prompts beat the corrupt ones. Unless it passes, there is no verdict."""

    outcome: Outcome
    reason: str = ""
    calibration: float | None = None
    clean: list[float] = []
    corrupt: list[float] = []
    accuracy: float | None = None


class NodeRecord(BaseModel):
    """`layers` runs from -1 (input) to the number of layers (logits)."""

    name: str
    role: str
    sites: list[str]
    layers: tuple[int, int]
    sign: int = 1
    redundant: bool = False
    depends_on: list[str] | None = None
    features: list[int] = []
    clamp: float | None = None


class EdgeRecord(BaseModel):
    sender: str
    receiver: str
    into: str
    sign: int


class PromptRecord(BaseModel):
    """One tested row. `row` is its index in the task, from 0."""

    row: int
    clean: str
    corrupt: str
    answer: list[str]
    foil: list[str]
    template: str | None = None


class ModelRecord(BaseModel):
    """`revision` is the hub commit, where there is one; `weights` is a digest of the weights' files or tensors."""

    name: str
    revision: str | None
    weights: str
    layers: int
    heads: int
    device: str


class TaskRecord(BaseModel):
    """`rows` counts the distinct rows, and `prompts` lists the tested ones, in the order of every per-prompt list."""

    name: str
    bos: bool
    join: str
    corruption: str | None
    rows: int
    calibration_rows: list[int]
    reserve_rows: int
    test_rows: int
    found_on_rows: int
    prompts: list[PromptRecord]


class Settings(BaseModel):
    """`alpha` is the level used: the hypothesis's own, divided by `family`."""

    metric: str
    alpha: float
    family: int
    seed: int
    max_prompts: int
    experiments: dict[str, dict[str, Any]]


class Variation(BaseModel):
    """The verdict with one thing changed: the `kind` (an experiment's name, "corruption" or "seed") set to `value`."""

    kind: str
    value: str
    verdict: Verdict | None
    reason: str
    checks: list[CheckRecord] = []


class Result(BaseModel):
    """The verdict on one hypothesis, with its evidence."""

    name: str
    statement: str
    verdict: Verdict
    expected: Verdict
    reason: str
    scope: str
    claims: list[str]
    checks: list[CheckRecord]
    gap: GapRecord
    nodes: list[NodeRecord]
    edges: list[EdgeRecord]
    model: ModelRecord
    task: TaskRecord
    settings: Settings
    variations: list[Variation] = []

    @property
    def as_expected(self) -> bool:
        return self.verdict == self.expected

    @property
    def errors(self) -> list[str]:
        """The tracebacks of experiments that crashed."""
        checks = [*self.checks, *(check for variation in self.variations for check in variation.checks)]
        return list(dict.fromkeys(check.error for check in checks if check.error))

    def __repr__(self) -> str:
        return f"<{self.name}: {self.verdict.upper()}. {self.reason}>"

    def __str__(self) -> str:
        from hypotest.report.terminal import plain_text

        return plain_text(self)

    def _repr_html_(self) -> str:
        from hypotest.report.page import notebook_html

        return notebook_html(self)


class Record(BaseModel):
    format: Literal[1] = 1
    hypotheses: list[Result]
    versions: dict[str, str]
