"""Stops a task whose answers are spelt with a space where the model wants none, or the other way round."""

import torch

from hypotest.engine.linear import product
from hypotest.engine.program import LOGITS
from hypotest.errors import InputError
from hypotest.lab.frame import Frame
from hypotest.tasks.rows import alternatives

LIKELY, TIMES_LIKELIER = 0.001, 20


@torch.no_grad()
def check_spelling(frame: Frame) -> None:
    prompts, network = frame.prompts, frame.engine.network
    stream = network.final_norm(frame.at_position(frame.activations("clean")[LOGITS], "END"))
    probabilities = product(stream, network.unembed.weight, network.unembed.bias).softmax(-1).cpu()
    ours = theirs = 0.0
    for row, next_token in zip((prompts.task.rows[row] for row in frame.rows), probabilities, strict=True):
        texts = [prompts.spelt(row, text) for text in alternatives(row["answer"])]
        others = [text[1:] if text.startswith(" ") else " " + text for text in texts]
        own, other = ({ids[0] for text in side if (ids := prompts.answer_ids(text))} for side in (texts, others))
        ours += float(next_token[list(own)].sum()) / len(frame.rows)
        theirs += float(next_token[list(other - own)].sum()) / len(frame.rows)
    if theirs > LIKELY and theirs > TIMES_LIKELIER * ours:
        cure = (
            'join="" (--join ""), with no space typed before the answer' if others[0] != " " + texts[0] else 'join=" "'
        )
        raise InputError(
            f"{prompts.task.name}: the model wants answers spelt like {others[0]!r} (probability {theirs:.2g}), not "
            f"like {texts[0]!r} ({ours:.2g}). Give the task {cure}."
        )
