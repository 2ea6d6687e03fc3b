"""The tiny models of hypotest.testing, each built once, with a lab and a plain oracle on them."""

from functools import cache

import hypotest as ht
from hypotest.testing import tiny
from plain import Plain

WORDS, FAMILIES = tiny.WORDS, tuple(tiny.FAMILIES)
LAYERS, HEADS, WIDTH = tiny.LAYERS, tiny.HEADS, tiny.WIDTH
word_tokenizer, model, task = tiny.word_tokenizer, cache(tiny.tiny_model), tiny.tiny_task
TOKENIZER = word_tokenizer(WORDS)


def lab(family="gpt2", rows=6, seed=0, long_answers=False, **options):
    return ht.Lab(model(family), task(rows, seed, long_answers), tokenizer=TOKENIZER, **options)


def oracle(family, lab):
    return Plain(model(family), TOKENIZER, lab.task)
