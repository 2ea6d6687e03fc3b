"""The record: all that a run measured and decided. Every view of a result is made from it alone.

Each format adds fields to the one before. An added field's default is what it means in an older record.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from hypotest.core.outcomes import Outcome, Undecided, Verdict
from hypotest.core.wording import row_noun

Format = Literal[1, 2, 3]
CLOSE_CONTROLS = "close controls"  # the fact that says how many controls were compared again, on more prompts
PROMPTS = "the prompts"  # what the effect of a check of fluency is a share of


class Curve(BaseModel):
    """A line that a check wants drawn, such as a dose-response curve, with any others to draw faintly behind it."""

    x_label: str
    y_label: str
    x: list[float]
    y: list[float]
    background: dict[str, list[list[float]]] = {}


class Sample(BaseModel):
    """What the model said after the prompt of one of the task's rows, in one run."""

    row: int
    prompt: str
    run: str
    text: str
    score: float
    wrecked: bool


class ControlRecord(BaseModel):
    """The controls' scores, to set against the check's estimate. A loss is a control that did as well."""

    name: str
    scores: list[float] = []
    losses: int = 0
    exhaustive: bool = False
    shuffled: bool = False


class CheckRecord(BaseModel):
    """A check against a threshold or, where `controls` is set, against controls.

    `estimate`, `interval`, `threshold` and control scores are shares of the gap. `threshold` is a number to be above
    or below, or a band to be inside, as `passes` says. An open end of the interval is null. `effects` and `gaps` are
    in the metric's units, for the first `prompts` of the hypothesis's test prompts; `estimate` is the ratio of their
    means or, against controls, the candidate's score. `independent` counts the distinct clean prompts or clusters among
    them. `nodes` and `edges` name the parts of the graph that the check is about. A check that `stopped_early` has no
    interval. One that was `cut_short` was stopped or skipped because another had failed. `scale` and `clipped` belong
    to the betting test. A check `in_metric_units` had no corrupt prompts and no gap of its own, so its gaps are 1.
    `data` is the experiment's own, such as a fitted vector. Its `remark` also ends the verdict's reason.
    """

    experiment: str
    claim: str
    subject: str
    outcome: Outcome = Outcome.INCONCLUSIVE
    undecided: Undecided | None = None
    reason: str = ""
    estimate: float | None = None
    interval: tuple[float | None, float | None] | None = None
    threshold: float | tuple[float, float] | None = None
    passes: Literal["above", "below", "inside"] | None = None
    in_metric_units: bool = False
    share_of: str = "the gap"
    absolute: bool = False
    absolute_error: float | None = None
    stopped_early: bool = False
    cut_short: bool | None = None
    prompts: int = 0
    independent: int | None = None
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
    samples: list[Sample] = []
    data: dict[str, Any] = {}
    remark: str | None = None
    suggestions: list[str] = []
    error: str | None = None


class GapRecord(BaseModel):
    """The check that the model does the task. Unless it passes, there is no verdict.

    `correct` is 1 for each clean prompt that the model gets right. `rounding` is how far a precision below float32
    moves the metric, on average over the calibration rows. `calibration` belongs to the betting test. `corrupt` is
    empty for a task without corrupt prompts, and `correct` for one without answers.
    """

    outcome: Outcome
    reason: str = ""
    calibration: float | None = None
    clean: list[float] = []
    corrupt: list[float] = []
    correct: list[float] = []
    accuracy: float | None = None
    rounding: float | None = None


class NodeRecord(BaseModel):
    """`layers` runs from -1 (input) to the number of layers (logits). Any further field is a plugin's attribute."""

    model_config = ConfigDict(extra="allow")

    name: str
    role: str
    sites: list[str]
    layers: tuple[int, int]
    sign: int = 1

    @property
    def attributes(self) -> dict[str, Any]:
        return self.model_extra or {}


class EdgeRecord(BaseModel):
    sender: str
    receiver: str
    into: str
    sign: int


class PromptRecord(BaseModel):
    """One tested row. `row` is its index in the task, from 0. Chat messages and token ids are written out as text."""

    row: int
    clean: str
    corrupt: str | None
    answer: list[str]
    foil: list[str]
    template: str | None = None
    cluster: str | None = None


class ModelRecord(BaseModel):
    """`revision` is the hub commit, where there is one; `weights` is a digest of the weights' files or tensors.

    `requested_revision` is the branch or tag that was asked for. `backend` served the ordinary runs, for the
    `backend_reason`. Formats 1 and 2 name neither it nor `dtype`: they ran on packed, in float32.
    """

    name: str
    revision: str | None
    weights: str
    layers: int
    heads: int
    device: str
    requested_revision: str | None = None
    dtype: str | None = None
    backend: str | None = None
    backend_reason: str | None = None


class TaskRecord(BaseModel):
    """`rows` counts the distinct rows, and `prompts` lists the tested ones, in the order of every per-prompt list.

    Of the rows that are never tested, `exploration_rows` are so by their text, `found_on_rows` by the hypothesis's
    `found_on_prompts`, and `read_rows` since an instrument had read them. `other_graphs` were tested on some of these
    prompts before. `columns` holds those that the user named, and `chat` is whether a chat template was applied.
    """

    name: str
    bos: bool
    join: str
    corruption: str | None
    has_corrupt: bool = True
    has_answer: bool = True
    chat: bool = False
    columns: dict[str, str | None] | None = None
    rows: int
    calibration_rows: list[int]
    reserve_rows: int
    test_rows: int
    found_on_rows: int
    found_on_prompts: int | None = None
    exploration_rows: int | None = None
    read_rows: int = 0
    too_few: bool | None = None
    independent: int | None = None
    other_graphs: int | None = None
    prompts: list[PromptRecord]

    @property
    def row_noun(self) -> str:
        """What a row is called in a sentence."""
        return row_noun(self.has_corrupt)


class GenerationRecord(BaseModel):
    """How the metric's text was made. `scorer` says what a text's score was."""

    scorer: str
    max_new_tokens: int
    temperature: float
    top_k: int | None
    top_p: float
    seed: int


class Settings(BaseModel):
    """`alpha` is the level used: the hypothesis's own, divided by `family`. `prompts` is a fixed number of them."""

    test: Literal["betting", "bootstrap"] = "betting"
    metric: str
    generation: GenerationRecord | None = None
    alpha: float
    family: int
    seed: int
    max_prompts: int
    prompts: int | None = None
    require_correct: bool = False
    experiments: dict[str, dict[str, Any]]


class Variation(BaseModel):
    """The verdict with one thing changed: the `kind` (an experiment's name, "corruption" or "seed") set to `value`."""

    kind: str
    value: str
    verdict: Verdict | None
    reason: str
    checks: list[CheckRecord] = []


class Across(BaseModel):
    """In a run on several models: the hypothesis's own name, and the model as it was given."""

    hypothesis: str
    model: str


class Result(BaseModel):
    """The verdict on one hypothesis, with its evidence.

    `graph` holds the graph's own attributes, such as its file. `methods` holds the experiments' own sentences for the
    methods paragraph, and is null before format 3.
    """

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
    graph: dict[str, Any] = {}
    untested: list[str] = []
    methods: list[str] | None = None
    model: ModelRecord
    task: TaskRecord
    settings: Settings
    variations: list[Variation] = []
    across: Across | None = None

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


class Record(BaseModel):
    """`missing` names the hypotheses of the run that have no result, as it was stopped before them."""

    format: Format = 3
    hypotheses: list[Result]
    missing: list[str] = []
    versions: dict[str, str]
