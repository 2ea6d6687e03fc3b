"""Random circuits on GPT-2's IOI task. They share their prompts, so that each unedited run is made once."""

from functools import cache

import networkx as nx

import hypotest as ht
from hypotest.testing.calibration.cases import Case

HEADS = [f"a{layer}.h{head}" for layer in range(12) for head in range(12)]
CLAIMS = (["contributes"], ["necessary"], None)
task = cache(ht.tasks.ioi)


def random_circuit(case: Case) -> ht.Hypothesis:
    """From 1 to 26 heads at END, said in turn to contribute, to be necessary, and to be the circuit."""
    graph = nx.DiGraph()
    graph.add_node("guess", components=case.rng.sample(HEADS, case.rng.randint(1, 26)), at="END")
    claims = CLAIMS[case.index % len(CLAIMS)]
    return ht.Hypothesis("These heads find the name.", task=task(), graph=graph, claims=claims, max_prompts=256)
