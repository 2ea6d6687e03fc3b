"""The claims about features of SAEs and transcoders, tested by clamping or resampling them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import hypotest as ht
from hypotest_plugins.feature_edges import feature_edges, wired_checks
from hypotest_plugins.feature_effects import Contribution, necessary_checks
from hypotest_plugins.feature_groups import Group
from hypotest_plugins.feature_nodes import ATTRIBUTES, ROLE, dictionary_of, features_of, is_error
from hypotest_plugins.feature_notes import Judge
from hypotest_plugins.feature_recovery import FeatureRecovery


@dataclass(frozen=True)
class SAEClamping(ht.Experiment):
    """`method` is "resample" or "zero", for nodes without a clamp; by default, the first if there are corrupt prompts.

    There is no outcome if an SAE explains under `explained_variance`, if features that are set to zero fire on under
    `firing` of the prompts, or if isolated features have under `least_share` of the gap to recover. `centre` says
    whether to subtract each token's mean; by default both are tried. `insist` accepts a dictionary that was trained
    on another model or on other kinds of prompts. The other options are thresholds, as for heads.
    """

    name = "sae_clamping"
    claims = ("contributes", "necessary", "sufficient", "minimal", "wired")
    node_attributes = ATTRIBUTES
    rank = 1

    contributes: float = 0.1
    explained_variance: float = 0.7
    firing: float = 0.1
    centre: bool | None = None
    insist: bool = False
    method: str | None = None
    necessary: float = 0.3
    band: tuple[float, float] = (0.7, 1.3)
    minimal: float = 0.02
    wired: float = 0.05
    least_share: float = 0.3

    def __post_init__(self) -> None:
        if not (self.contributes >= 0 and self.explained_variance <= 1 and 0 < self.firing <= 1):
            raise ht.InputError("SAEClamping's contributes, explained_variance and firing are shares, such as 0.1.")
        if not all(share >= 0 for share in (self.necessary, self.minimal, self.wired, self.least_share)):
            raise ht.InputError("SAEClamping's necessary, minimal, wired and least_share are shares, such as 0.1.")
        if not isinstance(self.centre, bool | None):
            raise ht.InputError(f"SAEClamping's centre is True, False or None, not {self.centre!r}.")
        if not isinstance(self.insist, bool):
            raise ht.InputError(f"SAEClamping's insist is True or False, not {self.insist!r}.")
        if self.method not in (None, "resample", "zero"):
            raise ht.InputError(f"SAEClamping's method is 'resample', 'zero' or None, not {self.method!r}.")

    @property
    def needs_corrupt(self) -> bool:
        return self.method == "resample"

    def variants(self) -> dict[str, ht.Experiment]:
        other = "resample" if self.method == "zero" else "zero"
        return {other: replace(self, method=other)}

    def default_claims(self, circuit: ht.Circuit) -> Sequence[str]:
        if not _is_circuit(circuit):
            return ["contributes"] if circuit.with_role(ROLE) else []
        return self.claims if feature_edges(circuit) else self.claims[:-1]

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        nodes = hypothesis.circuit.with_role(ROLE)
        contents, claims = {}, set()
        for node in nodes:
            for site in node.sites:
                key = id(dictionary_of(node)), site.component if "sae" in node.attributes else None
                self._validate(node, site, hypothesis, first=key not in contents)
                contents[key] = ht.sae.Contents(dictionary_of(node), site, tuple)
        for check in self._planned(hypothesis, nodes) if nodes else ():
            # An experiment's inputs are digested together, so one check of each claim carries the weights.
            yield check if check.claim in claims else replace(check, inputs=([*contents.values()], check.inputs))
            claims.add(check.claim)

    def _validate(self, node: ht.Node, site: ht.Site, hypothesis: ht.Hypothesis, first: bool) -> None:
        """No function that chooses features is called. The prompts are checked at a dictionary's `first` use."""
        dictionary, lazy = dictionary_of(node), callable(node.attributes.get("features"))
        validate, check_use = (ht.sae.validate, ht.sae.check_use)
        if "transcoder" in node.attributes:
            validate, check_use = ht.sae.validate_transcoder, ht.sae.check_transcoder_use
        try:
            validate(dictionary, site, hypothesis.architecture, () if lazy else features_of(node)[site])
            if first and not self.insist:
                check_use(dictionary, site, hypothesis)
        except ht.InputError as error:
            raise ht.InputError(f"node {node.name!r}: {error}") from error

    def _planned(self, hypothesis: ht.Hypothesis, nodes: Sequence[ht.Node]) -> Iterator[ht.Check]:
        circuit, resamples = hypothesis.circuit, self.method != "zero" and hypothesis.task.has_corrupt
        group = Group(nodes, "corrupt" if resamples else "zero", self.centre, self.insist)
        judge, whole = Judge(group, self), _is_circuit(circuit)
        alone = [node for node in nodes if not whole or "clamp" in node.attributes]
        for node in alone:
            whose = "its sites" if len(nodes) == 1 else f"the sites of {node.name!r}"
            yield from Contribution(Judge(replace(group, nodes=[node]), self, whose)).checks_alone()
        scope = f"Features without a clamp are {'resampled' if resamples else 'zeroed'}, keeping the error terms."
        if together := [node for node in nodes if node not in alone]:
            own = (
                Judge(replace(group, nodes=together), self, "the sites of the nodes without a clamp")
                if alone
                else judge
            )
            yield from Contribution(own).checks_together(scope)
        if whole or not circuit.parts:
            yield from necessary_checks(judge, scope)
            yield from FeatureRecovery(replace(group, clamps=False), judge).checks(hypothesis.claims)
        if "wired" in hypothesis.claims:
            yield from wired_checks(hypothesis, judge)


def _is_circuit(circuit: ht.Circuit) -> bool:
    """Whether the features are said to work together. SAE features with no edges or errors are each on their own."""
    nodes = circuit.with_role(ROLE)
    joint = any(
        is_error(node) or ("transcoder" in node.attributes and "clamp" not in node.attributes) for node in nodes
    )
    return joint or bool(feature_edges(circuit))


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [SAEClamping()]
