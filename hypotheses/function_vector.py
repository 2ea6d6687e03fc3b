"""A function as a vector (Todd et al. 2024; Hendel et al. 2023): added to a zero-shot prompt, it does the task.

The vector is the mean stream after five examples of the function, minus that after none. The countries in those
prompts are not in the task, and the layer did best on the exploration rows.

With no corrupt prompts, effects are in nats.
"""

import random

import networkx as nx
from capitals import CAPITALS

import hypotest as ht

countries = list(CAPITALS)
shown, asked = countries[::8], [country for index, country in enumerate(countries) if index % 8]


def question(country: str) -> str:
    return f"Q: {country}\nA:"


def vector_of(function: dict[str, str]) -> nx.DiGraph:
    rng, prompts = random.Random(0), []
    for country in shown:
        examples = rng.sample([other for other in shown if other != country], 5)
        prompts.append("".join(f"{question(other)} {function[other]}\n\n" for other in examples) + question(country))
    graph = nx.DiGraph()
    direction = ht.Direction(positive=prompts, negative=[question(country) for country in shown])
    graph.add_node("function", components=["resid9"], at="END", direction=direction)
    return graph


task = ht.Task(
    [{"clean": question(country), "answer": CAPITALS[country]} for country in asked],
    metric="log_probability",
    name="zero-shot capitals",
)

capital_vector = ht.Hypothesis(
    "One vector, taken from examples of countries and capitals, makes the model name capitals without examples.",
    model="openai-community/gpt2",
    task=task,
    graph=vector_of(CAPITALS),
)

initial_vector = ht.Hypothesis(
    "Decoy: so does the vector of another function, a country's first letter.",
    model="openai-community/gpt2",
    task=task,
    graph=vector_of({country: country.removeprefix("the ")[0] for country in countries}),
    expect="inconclusive",  # it does harm, but a direction never fails on rows that might cancel
)
