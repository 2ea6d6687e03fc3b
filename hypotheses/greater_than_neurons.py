"""Greater-than is computed by a few of MLP 10's 3,072 neurons (Hanna et al. 2023).

The ten are those of largest attribution, for noising, on the first 32 exploration rows. The decoy's ten are the other
neurons of that layer that differ most between the clean and the corrupt prompts.
"""

import networkx as nx

import hypotest as ht


def writing_to_logits(*neurons: int) -> nx.DiGraph:
    graph = nx.DiGraph([("neurons", "logits")])
    graph.add_node("neurons", components=[f"m10.n{neuron}" for neuron in neurons], at="END")
    return graph


ten_neurons = ht.Hypothesis(
    "Ten neurons of MLP 10 carry a share of the comparison, and write it to the logits.",
    model="openai-community/gpt2",
    task=ht.tasks.greater_than(),
    graph=writing_to_logits(1138, 2326, 2287, 2659, 946, 3063, 3040, 2587, 2523, 2777),
    claims=["contributes", "wired"],
)

ten_lively_neurons = ht.Hypothesis(
    "Decoy: so do ten others, which respond to the year as strongly.",
    model="openai-community/gpt2",
    task=ht.tasks.greater_than(),
    graph=writing_to_logits(423, 2937, 1991, 952, 1798, 215, 1173, 1616, 2564, 2795),
    claims=["contributes", "wired"],
    expect="falsified",
)
