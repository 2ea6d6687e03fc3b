"""Sentiment as a direction: "The movie was great. Overall I thought it was very" goes on with " good", not " bad"."""

import networkx as nx

import hypotest as ht

task = ht.Task.from_templates(
    [
        "The {thing} was {judgement}. Overall I thought it was very",
        "That {thing} was really {judgement}. All in all, it was very",
        "We agreed that the {thing} was {judgement}. In short, it was very",
    ],
    {
        "thing": ["movie", "book", "meal", "show", "game", "trip", "hotel", "concert", "lecture", "album"],
        "judgement": ["great", "wonderful", "excellent", "fantastic", "amazing", "brilliant", "superb", "lovely"],
    },
    corrupt={"judgement": ["terrible", "awful", "horrible", "dreadful", "boring", "poor", "lousy", "disappointing"]},
    answer="good",
    foil="bad",
    name="sentiment",
)

late = nx.DiGraph()
late.add_node("sentiment", components=["resid10"], at="END", direction=ht.Direction())

sentiment_at_layer_10 = ht.Hypothesis(
    "By layer 10, one direction in the last token's stream sets the verdict's sentiment.",
    model="openai-community/gpt2",
    task=task,
    graph=late,
)

early = nx.DiGraph()
early.add_node("sentiment", components=["resid6"], at="END", direction=ht.Direction())

sentiment_at_layer_6 = ht.Hypothesis(
    "Decoy: the same holds at layer 6, where a probe can already read the sentiment.",
    model="openai-community/gpt2",
    task=task,
    graph=early,
    expect="falsified",
)
