"""Generation under edits, against Hugging Face's generate with hooks and against the plain oracle."""

import random

import networkx as nx
import numpy as np
import pytest
import torch
import transformers

import hypotest as ht
import tiny
from mixes import POSITIONS, Mixes, every_edge
from plain import MODULES

OPEN = [*POSITIONS, "END:", "END:", "B:"]
RUN_SOURCES = ["clean", "corrupt", "corrupt", "zero"]
STEPS = 4


def tokens_of(generations):
    return [list(text.tokens) for text in generations]


def plain_tokens(plain, edits, on="clean", steps=STEPS):
    """Greedy, by a whole forward pass with hooks for each token. The tiny models end at token 0."""
    made = []
    for row in plain.rows:
        tail = []
        while len(tail) < steps and tail[-1:] != [0]:
            longer = {**row, "tail": tail}
            tail = [*tail, int(plain.forward(plain.prompt(longer, on), plain.hooks(longer, edits, on))[0][-1].argmax())]
        made.append(tail)
    return made


def assert_generates(plain, labs, runs, on="clean"):
    expected = [plain_tokens(plain, edits, on) for edits in runs]
    for lab in labs:
        for edits, ours, theirs in zip(runs, lab.generate_many(runs, on, max_new_tokens=STEPS), expected, strict=True):
            assert tokens_of(ours) == theirs, (lab.model.backend, on, edits)


def by_hugging_face(model, prompts, block, vector, steps, pad=0):
    """Left-padded, with the vector added to the block's input from each prompt's last token on."""
    longest = max(map(len, prompts))
    ids = torch.tensor([[pad] * (longest - len(prompt)) + list(prompt) for prompt in prompts])
    mask = torch.tensor([[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts])

    def add(_, arguments):
        stream = arguments[0].clone()
        stream[:, -1] += vector
        return stream, *arguments[1:]

    with block.register_forward_pre_hook(add):
        made = model.generate(ids, attention_mask=mask, max_new_tokens=steps, do_sample=False, pad_token_id=pad)
    end = model.generation_config.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in made[:, longest:].tolist()]


@tiny.each((*tiny.FAMILIES, "opt", "bloom", "cohere"), quick=("llama", "opt"))
def test_steered_text_equals_hugging_face_with_a_hook(family):
    rng, model = random.Random(0), tiny.untouched(family)
    vectors = [scale * tiny.noise(rng, tiny.WIDTH) for scale in (0, 0.5, 2)]
    for backend in ["trace", "packed"][: 1 + (family in tiny.PACKED)]:
        lab = tiny.lab(family, 5, long_answers=True, backend=backend)
        prompts = [row.prompts["clean"] for row in lab.prompts.encoded]
        block = model.get_submodule(MODULES[family].blocks)[1]
        ours = lab.generate_many([ht.Add("resid1@END:", vector) for vector in vectors], max_new_tokens=7)
        assert list(map(tokens_of, ours)) == [by_hugging_face(model, prompts, block, v, 7) for v in vectors]
        assert lab.engine.decodes == (family in tiny.FAMILIES)
        assert ours[0] == lab.generate(max_new_tokens=7) != ours[2]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["trace", "packed"])
def test_a_chat_model_equals_hugging_face_on_ragged_prompts(backend):
    name, questions = "HuggingFaceTB/SmolLM2-135M-Instruct", ["Hi!", "Say yes.", "Why is the sea salty, and rain not?"]
    lab = ht.Lab(name, ht.Task.from_texts(questions).as_chat(), backend=backend, device=tiny.DEVICE)
    model, vector = (
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
        tiny.noise(random.Random(0), 576),
    )
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = lab.model.tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    ours = lab.generate_many([ht.Add("resid10@END:", dose * vector) for dose in (0, 2)], max_new_tokens=10)
    assert list(map(tokens_of, ours)) == [
        by_hugging_face(model, prompts, model.model.layers[10], d * vector, 10) for d in (0, 2)
    ]
    assert ours[0] != ours[1] and ours[0] == lab.model.tokenizer.decode(tokens_of(ours[0]), skip_special_tokens=True)


@tiny.each(quick=("llama",))
def test_random_mixes_of_edits_equal_plain_hooks(family):
    plain, labs = tiny.on_each_backend(family)
    for lab in labs:
        mixes = Mixes(plain, tiny.FAMILIES.index(family), lab.model.backend, RUN_SOURCES, OPEN)
        for on in ("clean", "corrupt"):
            assert_generates(plain, [lab], [mixes() for _ in range(4)], on)


@tiny.each(("gpt2", "qwen3"), quick=("gpt2",))
def test_sources_of_other_lengths_go_on_with_the_same_text(family):
    plain, labs = tiny.on_each_backend(family, tiny.unequal_rows(4, seed=1))
    mixes = Mixes(plain, 3, "packed", [*RUN_SOURCES, "corrupt:other"], [None, "END:", "END", "A"])
    for on in ("clean", "corrupt"):
        assert_generates(plain, labs, [mixes() for _ in range(4)], on)


@tiny.each(("llama", "gpt2", "gemma2"), quick=("llama",))
def test_a_circuit_of_edges_is_isolated_at_generated_tokens(family):
    plain, labs = tiny.on_each_backend(family, 2)
    rng = random.Random(2)
    graph = nx.DiGraph(rng.sample(edges := every_edge(labs[0].architecture), len(edges) // 2))
    assert_generates(plain, labs, [[ht.Isolate(graph, source, level="edges")] for source in ("corrupt", "zero")])


@pytest.mark.parametrize("backend", ["trace", "packed"])
def test_cached_steps_equal_running_the_whole_text_again(backend, monkeypatch):
    lab = tiny.lab("llama", 12, backend=backend).select([3, 1, 4, 5])
    alike = [next(r for r in range(6, 12) if lab.select([r]).shapes() == [shape]) for shape in lab.shapes()]
    runs = [
        ht.Patch(["a1", "m1.neurons@END:"], "mean"),
        ht.Isolate(["a0.h1", "a1.h2@END:", "m1.n3", "m2"], "mean"),
        ht.Patch("a1", ht.Rows(alike)),
        ht.Patch(["a1", "a0.h1.v"], ht.RandomChange("corrupt", 3)),
        ht.Patch("resid1@B:", ht.Noise(1)),
        ht.Add("resid1", 2 * tiny.noise(random.Random(0), 4, 20, tiny.WIDTH)),
        ht.Apply("resid1", torch.neg, skip_first=True),
        ht.Knockout(["a0", "a1"], lab.mask("A:B")),
        ht.Knockout(["a0", "a1"], "END:"),
        ht.Project(["resid1@END:", "resid2"], tiny.noise(random.Random(1), 8, tiny.WIDTH)),
    ]
    cached = lab.generate_many(runs, max_new_tokens=5)
    assert all(texts != lab.generate(max_new_tokens=5) for texts in cached)
    monkeypatch.setitem(vars(lab.engine), "decodes", False)
    assert list(map(tokens_of, cached)) == list(map(tokens_of, lab.generate_many(runs, max_new_tokens=5)))


def test_a_mean_at_generated_tokens_is_that_at_the_end_of_the_prompt():
    lab = tiny.lab("gpt2", 12)
    mean = lab.read("a1", edits=ht.Patch("a1", "mean"))[np.arange(12), lab.positions("END")]
    assert lab.generate(ht.Patch("a1@END:", "mean"), max_new_tokens=5) == lab.generate(
        ht.Patch("a1@END:", mean), max_new_tokens=5
    )


def test_nnsight_code_sees_the_generated_tokens():
    lab, vector = tiny.lab("gpt2", 3), 2 * tiny.noise(random.Random(0), tiny.WIDTH).to(tiny.DEVICE)

    def steer(model, positions):
        model.transformer.h[1].input = model.transformer.h[1].input + positions["END:"][..., None] * vector

    traced, added, none = lab.generate_many([ht.Trace(steer), ht.Add("resid1@END:", vector), None], max_new_tokens=4)
    assert traced == added != none


def test_a_small_memory_budget_changes_no_text():
    runs = [[ht.Add("resid1@A:", tiny.noise(random.Random(n), tiny.WIDTH)), ht.Patch("a1.h1")] for n in range(5)]
    roomy, tight = (tiny.lab("llama", 7, memory=memory).generate_many(runs, max_new_tokens=5) for memory in (1, 3e-4))
    assert roomy == tight


def test_samples_follow_the_model_and_share_their_random_numbers():
    lab = tiny.lab("gpt2", [{"clean": "w1 w2 w3", "number": n} for n in range(600)], metric="negative_kl")
    logits = tiny.untouched("gpt2")(torch.tensor([lab.prompts.encoded[0].prompts["clean"]])).logits[0, -1].detach()
    options = {"max_new_tokens": 1, "temperature": 0.7}
    drawn = np.bincount([text.tokens[0] for text in lab.generate(**options)], minlength=32) / 600
    assert np.abs(drawn - (logits / 0.7).softmax(-1).numpy()).max() < 0.05
    assert {text.tokens[0] for text in lab.generate(**options, top_k=2)} == set(logits.topk(2).indices.tolist())
    assert {text.tokens[0] for text in lab.generate(**options, top_p=1e-3)} == {int(logits.argmax())}
    options["max_new_tokens"] = 5
    few, idle = lab.select(range(9)), ht.Add("resid1@END:", torch.zeros(tiny.WIDTH))
    assert few.generate(idle, **options) == few.generate(**options) != few.generate(**options, seed=1)
    assert few.generate(idle, rows=[7, 2], **options) == [few.generate(**options)[row] for row in (7, 2)]


@pytest.mark.parametrize("family", ["llama", "opt"])
def test_surprisals_are_the_unedited_models(family):
    lab = tiny.lab(family, 4)
    runs = lab.generate_many([None, ht.Add("resid1", tiny.noise(random.Random(0), tiny.WIDTH))], max_new_tokens=5)
    for texts, found in zip(runs, lab.surprisals(runs), strict=True):
        for row, text, own in zip(lab.prompts.encoded, texts, found, strict=True):
            logits = tiny.untouched(family)(torch.tensor([row.prompts["clean"] + text.tokens])).logits[0]
            expected = -logits[row.length - 1 : -1].log_softmax(-1)[range(len(text.tokens)), list(text.tokens)]
            tiny.assert_close(own, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_new_tokens": 33}, r"row \d: its 8 tokens and 33 new ones would pass the model's context of 40.*=32"),
        ({"max_new_tokens": 0}, "max_new_tokens is a whole number"),
        ({"top_k": 5}, "give a temperature"),
        ({"temperature": -1}, "temperature is 0"),
        ({"max_tokens": 5}, "Did you mean 'max_new_tokens'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ht.InputError, match=message):
        tiny.lab().generate(**options)
