"""Transfers against plain hooks: alone, among other edits, on paths, with gradients and in generated text."""

import pytest
import torch

import hypotest as ht
import tiny
from mixes import Mixes
from test_generation import assert_generates


def mixing(writes):
    """Each addition depends on every argument, in its own way."""

    def function(*given):
        total = sum(
            (number + 1) * values.flatten(1)[:, :4].sum(-1, keepdim=True) for number, values in enumerate(given)
        )
        return torch.stack([(total * (n + 1) / 9 + given[0].flatten(1).flip(-1)).sin() for n in range(writes)])

    return function


def transfer(reads, writes, at=None, source=None, **options):
    reads, writes = ([ht.Site.parse(name).placed(at) for name in names.split()] for names in (reads, writes))
    return ht.Transfer(reads, writes, mixing(len(writes)), source, **options)


def transfers(family, at):
    stream = "resid1" if family in tiny.PARALLEL else "resid1.mid"
    sender = transfer("resid0", "m0 m1", at, "corrupt")
    path = ht.PatchPath(sender.writes, ht.Site.parse("resid2").placed(at), through_mlps=False, source=sender)
    return [
        transfer(stream, "m1 m2", at, "corrupt"),
        transfer("resid1", "resid1", at, skip_first=True),
        transfer(f"{stream} m0 a0.h1 m1", "m1 resid3", at, "corrupt"),
        transfer("a0", "a0 a2", at, "zero"),
        transfer("resid2", "m2", at, path),
        ht.PatchPath(sender.writes, "a2.h1", through_mlps=False, source=sender),
        ht.PatchPath(sender.writes, ["m2@END", "logits"], "qkv", False, sender, through_heads=True),
    ]


@tiny.each(tiny.VARIED, quick=("gpt2",))
def test_transfers_equal_plain_hooks(family):
    plain, labs = tiny.on_each_backend(family, 2, long_answers=True)
    runs = [[edit] for at in ("END", None) for edit in transfers(family, at)]
    tiny.assert_runs(plain, labs, runs)
    assert abs(labs[0].run_many(runs) - labs[0].run()).max(axis=1).min() > 1e-3


@tiny.each(("gpt2", "gpt_neox"), quick=())
def test_transfers_among_other_edits_on_prompts_of_unequal_lengths(family):
    plain, labs = tiny.on_each_backend(family, tiny.unequal_rows(3, seed=1))
    mixes = Mixes(plain, 5, "packed", ["corrupt", "zero"], [None, "END", "A"])
    runs = [[*mixes(), edit] for at in ("END", "A", None) for edit in transfers(family, at)[:5]]
    for on in ("clean", "corrupt"):
        tiny.assert_runs(plain, labs, runs, on)


def test_gradients_pass_through_what_is_read():
    plain, labs = tiny.on_each_backend("gpt2", 2)
    sites, edits = [*map(ht.Site.parse, ["resid0", "resid1.mid@END", "m1@END"])], transfers("gpt2", "END")[:3]
    for lab in labs:
        for ours, theirs in zip(lab.gradients(sites, edits=edits), plain.measure(sites, edits)[1], strict=True):
            tiny.assert_close(ours, theirs)


@tiny.each(("gpt2", "gpt_neox"), quick=())
def test_transfers_go_on_in_generated_text(family):
    plain, labs = tiny.on_each_backend(family, tiny.unequal_rows(2, seed=1))
    assert_generates(plain, labs, [[edit] for at in ("END:", "A", None) for edit in transfers(family, at)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: transfer("m2", "m1"), "cannot write m1, which comes before"),
        (lambda: ht.Transfer("m0@A", "m1@B", abs), "at one position"),
        (lambda: ht.Transfer("m0", "logits", abs), "the last resid"),
        (lambda: ht.Transfer("m0", ["m1", "m2"], abs), "must return a tensor for each"),
        (lambda: ht.Transfer("m0", "m9", abs), "no m9"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ht.InputError, match=message):
        tiny.lab().run(make())
