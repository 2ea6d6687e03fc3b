"""A plugin that knows nothing of the report gets all of it."""

import numpy as np

import hypotest as ht
from hypotest.testing import wired
from test_report import Page


class Halve(ht.Experiment):
    name = "halve"

    def checks(self, hypothesis):
        def measure(lab, factors):
            sites = hypothesis.circuit.sites()
            return lab.run() - lab.run_many([[ht.Apply(s, lambda x, f=f: f * x) for s in sites] for f in factors])

        def notes(lab):
            losses = np.mean(measure(lab, [0, 0.5, 1]), axis=1).tolist()
            return ht.Notes({"colour": "blue"}, ht.Curve(x_label="factor", y_label="loss", x=[0, 0.5, 1], y=losses))

        nudges = ht.Controls("nudges", lambda lab, rng: rng.uniform(0.9, 1.1))
        yield ht.Check("scales", "the movers", measure, 0.5, above=0.05, controls=nudges, notes=notes)


def test_a_new_experiment_draws_itself_in_a_notebook():
    wiring = wired.Wiring()
    graph = wiring.graph().subgraph(["movers", "logits"])
    result = ht.run(wiring.hypothesis(graph, claims=["scales"], experiments=[Halve()]), save=False)
    assert result.verdict == "survived", result.errors
    text = Page(result._repr_html_()).text
    for shown in ("scales by halve", "0 of 32 did as well", "loss against factor", "colourblue", "worst prompts"):
        assert shown in text
    assert "The claim “scales”, by halve, required an effect above 0.05, and a win over its controls (nudges)." in text
