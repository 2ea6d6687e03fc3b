"""Applies what the plugins declare to a hypothesis: their node attributes and default claims."""

from hypotest.core.attributes import declared_by, with_attributes
from hypotest.core.errors import InputError
from hypotest.core.ordering import in_fixed_order
from hypotest.core.registry import Registry
from hypotest.experiments.checks import Experiment, experiments_of
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.metrics import DEFAULT, metrics_of


def experiments_for(hypothesis: Hypothesis, registry: Registry) -> dict[str, Experiment]:
    """The plugins' experiments, with the hypothesis's own in place of those of the same name."""
    own: dict[str, Experiment] = {}
    for experiment in hypothesis.experiments:
        if not isinstance(experiment, Experiment) or not getattr(experiment, "name", None):
            raise InputError(f"experiments holds named ht.Experiment objects, such as Ablation(), not {experiment!r}.")
        if own.setdefault(experiment.name, experiment) is not experiment:
            raise InputError(f"experiments holds {experiment.name} twice. Write two hypotheses, or use --vary.")
    return experiments_of(registry) | own


def declared(hypothesis: Hypothesis, registry: Registry) -> Hypothesis:
    """A copy whose nodes' attributes are read, and which makes the default claims if it lists none."""
    experiments = experiments_for(hypothesis, registry).values()
    attributes = declared_by(experiments_of(registry).values()) | declared_by(experiments)
    circuit, claims = with_attributes(hypothesis.as_written, attributes), list(hypothesis.claims)
    for experiment in () if claims else sorted(experiments, key=lambda experiment: experiment.rank):
        defaults = experiment.default_claims(circuit) or ()
        claims += [defaults] if isinstance(defaults, str) else in_fixed_order(defaults)
    if not claims:
        raise InputError("no installed experiment makes a claim of this graph by default. List some, as claims=[...].")
    metric = hypothesis.metric or hypothesis.task.metric or DEFAULT
    metric = metrics_of(registry).get(metric, metric) if isinstance(metric, str) else metric
    claims = list(dict.fromkeys(claims))
    return hypothesis.replace(circuit=circuit, claims=claims, node_attributes=attributes, metric=metric)
