"""A seeded slice of the calibration study, and checks that its models are what their construction says."""

from itertools import permutations

import numpy as np
import pytest
import torch

import hypotest as ht
from hypotest.core.sites import parse_site
from hypotest.testing import superposition, wired
from hypotest.testing.calibration.cases import BLOCK
from hypotest.testing.calibration.kinds import CLEAR, FALSE, KINDS, MOST_WRONG
from hypotest.testing.calibration.study import judge

WIRING = wired.Wiring(backup=True, spread=0.6, noise=0.2, seed=1)
LUCKY = ("meaningless_labels", "one_of_equals", "just_short", "meaningless_removal", "no_better_than_rival")
# False by too little to be falsified every time:
CLOSE = ("one_of_equal_neurons", "finer_just_short", "features_just_short", "missing_feature", "text_just_short")
TOO_HIGH = 0.15
TRIPLES = list(permutations(wired.ANIMALS, 3))


def mean_difference(on, source=None, heads=()):
    """With plain hooks, over every choice of answer, corrupt animal and foil."""
    texts = {"clean": "<s> so red {0} barn RED ?", "corrupt": "<s> so blue {1} barn BLUE ?"}
    layers, seen = [block.attn.c_proj for block in WIRING.model.transformer.h], {}

    def run(column, hook):
        handles = [layer.register_forward_pre_hook(hook) for layer in layers]
        ids = wired.TOKENIZER([texts[column].format(*triple) for triple in TRIPLES], return_tensors="pt")["input_ids"]
        logits = WIRING.model(ids).logits[:, -1]
        for handle in handles:
            handle.remove()
        return logits

    def patch(layer, inputs):
        for head in (site.head for site in map(parse_site, heads) if layers[site.layer] is layer):
            inputs[0].unflatten(-1, (wired.HEADS, -1))[:, :, head] = seen[layer][:, :, head]

    run(source or on, lambda layer, inputs: seen.update({layer: inputs[0].unflatten(-1, (wired.HEADS, -1)).clone()}))
    ids = torch.tensor([wired.TOKENIZER.convert_tokens_to_ids(list(triple)) for triple in TRIPLES])
    answer, _, foil = run(on, patch).gather(1, ids).T
    return float((answer - foil).mean())


def test_the_wired_model_has_the_effects_that_it_is_built_to_have():
    heads, gap = WIRING.heads, mean_difference("clean")
    assert (gap, mean_difference("corrupt")) == pytest.approx((6, 0), abs=1e-4)
    drops = [([head], share) for head, share in WIRING.shares.items()]
    drops += [(heads[name], 1) for name in wired.UPSTREAM] + [(heads["cue"][:1], 0), (heads["junk"][::2], 0)]
    for group, share in drops:
        assert 1 - mean_difference("clean", "corrupt", group) / gap == pytest.approx(share, abs=1e-4)
    for group, share in [(heads["reader"], 1), (heads["cue"] + heads["labeller"] + heads["junk"], 0)]:
        assert mean_difference("corrupt", "clean", group) / gap == pytest.approx(share, abs=1e-4)


def test_junk_heads_move_single_prompts():
    lab = ht.Lab(WIRING.model, wired.task(32), tokenizer=wired.TOKENIZER)
    assert np.std(lab.run() - lab.run(ht.Patch(WIRING.heads["junk"], source="corrupt"))) > 0.1


def test_the_true_sae_recovers_the_features_and_only_the_causes_make_the_gap():
    toy, tokenizer, rest = superposition.Superposition(), superposition.TOKENIZER, superposition.BACKGROUND[:9]

    def run(*first):
        words = ["<s>", *first, *(f"f{feature}" for feature in rest), "?"]
        output = toy.model(torch.tensor([tokenizer.convert_tokens_to_ids(words)]), output_hidden_states=True)
        yes, no = output.logits[0, -1, tokenizer.convert_tokens_to_ids(["yes", "no"])]
        return float(yes - no) / superposition.GAP, toy.encode(output.hidden_states[1][0, -1])

    base, companion = run("-", "-")[0], superposition.COMPANION
    for cause, share in superposition.CAUSES.items():
        score, features = run(f"f{cause}", f"f{companion}")
        assert (score - base) / len(superposition.CAUSES) == pytest.approx(share, abs=1e-4)
        assert features.tolist() == pytest.approx([float(f in (cause, companion, *rest)) for f in range(48)], abs=1e-3)


@pytest.mark.parametrize(("column", "verdict"), [("colour", "survived"), ("animal", "falsified")])
def test_scrubbing_tells_the_right_interpretation_from_a_wrong_one_with_the_same_edges(column, verdict):
    graph = WIRING.graph()
    graph.nodes["labeller"]["depends_on"] = [column]
    assert ht.run(WIRING.hypothesis(graph, ["scrubbed"]), save=False).verdict == verdict


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.group == CLEAR])
@pytest.mark.slow
def test_a_true_hypothesis_of_each_kind_survives(name, tmp_path):
    judged = judge(KINDS[name], 0, tmp_path)
    assert (judged["verdict"], judged["usual"]) == ("survived", True)


@pytest.mark.parametrize("name", [n for n, kind in KINDS.items() if kind.group == FALSE and n not in LUCKY + CLOSE])
@pytest.mark.slow
def test_a_plainly_false_hypothesis_of_each_kind_is_falsified(name, tmp_path):
    judged = judge(KINDS[name], 0, tmp_path)
    assert (judged["verdict"], judged["usual"]) == ("falsified", False)


@pytest.mark.parametrize(
    ("name", "index"),
    [
        (CLOSE[0], 0),
        (CLOSE[2], 2 * BLOCK),
        (CLOSE[3], 1),
        (CLOSE[4], 0),
        *((CLOSE[1], BLOCK * block) for block in range(3)),
    ],
)
@pytest.mark.slow
def test_a_narrowly_false_hypothesis_does_not_survive(name, index, tmp_path):
    assert judge(KINDS[name], index, tmp_path)["verdict"] != "survived"


def too_many_survive(cases, survivors):
    """Wald's sequential test of a false-survival rate of 15% against the promised 5%. None asks for another case.

    A survivor multiplies the likelihood ratio by 0.15 / 0.05, and any other case by 0.85 / 0.95. The test stops at 100
    or at 1/100, so by Wald's inequality a rate of 5% fails at most 1% of the time, and a rate of 15% passes at most 1%
    of the time. Passing takes 42 cases, and about 10 more for each survivor. A fixed sample would need about 200.
    """
    ratio = (TOO_HIGH / MOST_WRONG) ** survivors * ((1 - TOO_HIGH) / (1 - MOST_WRONG)) ** (cases - survivors)
    return None if 1 / 100 < ratio < 100 else ratio >= 100


@pytest.mark.parametrize(("rate", "wrong"), [(0.05, True), (0.15, False)])
def test_the_rule_for_survivors_errs_under_once_in_a_hundred(rate, wrong):
    """Exactly: `going` holds the probability of each number of survivors, among the runs that have not stopped."""
    going, error = np.ones(1), 0
    for cases in range(1, 601):
        going = np.convolve(going, [1 - rate, rate])
        for survivors in np.flatnonzero(going):
            if (answer := too_many_survive(cases, survivors)) is not None:
                error += going[survivors] * (answer == wrong)
                going[survivors] = 0
    assert error + going.sum() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", LUCKY)
def test_hypotheses_that_luck_can_favour_survive_at_most_5_percent_of_the_time(name, tmp_path):
    """Each case is from another block, so it has a model of its own and the cases are independent."""
    cases = survivors = 0
    while (too_many := too_many_survive(cases, survivors)) is None:
        survivors += judge(KINDS[name], cases * BLOCK, tmp_path)["verdict"] == "survived"
        cases += 1
    assert not too_many, f"{survivors} of {cases} false hypotheses survived"
