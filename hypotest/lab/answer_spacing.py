"""Stops a task whose answers the model would spell another way: with other spaces, or as the tokens of these ids."""

from collections.abc import Iterable

import torch

from hypotest.core.errors import InputError
from hypotest.data.answers import alternatives
from hypotest.data.prompts import Prompt
from hypotest.lab.prediction import unedited_logits
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.prompts import Prompts

LIKELY, TIMES_LIKELIER = 0.001, 20


@torch.no_grad()
def check_spacing(batch: PromptBatch) -> None:
    prompts = batch.prompts
    rows = [prompts.task.rows[row] for row in batch.rows]
    answers = [alternatives(row.get("answer")) for row in rows]
    if not all(texts and all(isinstance(text, str) for text in texts) for texts in answers):
        return
    probabilities = unedited_logits(batch).softmax(-1).cpu()
    own = [{ids[0] for ids in prompts.encoded[row].answers} for row in batch.rows]

    def probability(tokens: Iterable[set[int]]) -> float:
        """The mean over rows, each with its own set of next tokens."""
        return sum(float(p[list(ids)].sum()) for p, ids in zip(probabilities, tokens, strict=True)) / len(rows)

    ours = probability(own)
    enough = max(LIKELY, TIMES_LIKELIER * ours)

    if all(text.strip().isdecimal() and int(text) < len(prompts.tokenizer) for texts in answers for text in texts):
        theirs = probability(set(map(int, texts)) - ids for texts, ids in zip(answers, own, strict=True))
        if theirs > enough:
            number = int(answers[0][0])
            raise InputError(
                f"{prompts.task.name}: the answers seem to be token ids. The model wants tokens "
                f"like {prompts.decode([number])[0]!r}, whose id is {number} (probability {theirs:.2g}), not the "
                f"numbers ({ours:.2g}). Give them as answer_id and foil_id (--column answer_id=NAME)."
            )

    spaced = [
        [_spaced(prompts, row["clean"], text) for text in texts] for row, texts in zip(rows, answers, strict=True)
    ]
    others = [{ids[0] for text in texts if (ids := prompts.answer_ids(_respaced(text)))} for texts in spaced]
    if (theirs := probability(other - ids for other, ids in zip(others, own, strict=True))) > enough:
        text = spaced[0][0]
        if text.startswith("  "):
            cure = "Leave one space between the prompt and the answer."
        elif text.startswith(" "):
            cure = 'Give the task join="" (--join ""), with no space typed before the answer.'
        else:
            cure = 'Type a space before the answer, or give the task join=" ".'
        raise InputError(
            f"{prompts.task.name}: the model wants answers spelt like {_respaced(text)!r} (probability {theirs:.2g}), "
            f"not like {text!r} ({ours:.2g}). {cure}"
        )


def _spaced(prompts: Prompts, prompt: Prompt, answer: str) -> str:
    """The answer with all the spaces that come before it, on whichever side they were typed."""
    text = prompts.texts[prompt].text
    return text[len(text.rstrip(" ")) :] + prompts.spelt(prompt, answer)


def _respaced(text: str) -> str:
    """With one space before it, or with none if it has just one."""
    word = text.lstrip(" ")
    return word if text == " " + word else " " + word
