"""A tiny random model of each built-in family, with a word-level tokenizer and a ragged task. Nothing is downloaded."""

import copy
import random
from collections.abc import Iterable, Sequence
from typing import Any

import networkx as nx
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from hypotest.core.errors import choose
from hypotest.data.task import Task
from hypotest.experiments.hypothesis import Hypothesis

WORDS = [f"w{index}" for index in range(30)]
SPECIAL = ["<s>", "<unk>"]
LAYERS, HEADS, WIDTH = 3, 4, 32
SIZES = {
    "vocab_size": len(SPECIAL) + len(WORDS),
    "max_position_embeddings": 40,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "hidden_size": WIDTH,
}

# Each family's particulars are set so that they change the logits of a prompt of 5 to 8 tokens.
_GROUPED: dict[str, Any] = {"intermediate_size": 48, "num_key_value_heads": 2}
_WIDE_HEADS = _GROUPED | {"head_dim": 12}
_QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 3}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_GEMMA_2 = _WIDE_HEADS | {
    "query_pre_attn_scalar": 7,
    "sliding_window": 3,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
_GEMMA_3 = _GEMMA_2 | {
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 10.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 1000.0, "factor": 2.0},
    }
}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
FAMILIES: dict[str, dict[str, Any]] = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "llama": _GROUPED,
    "qwen2": _GROUPED | _QWEN_WINDOW | {"max_window_layers": 1},
    "qwen3": _WIDE_HEADS | _QWEN_WINDOW | {"max_window_layers": 2},
    "qwen2_moe": _GROUPED | _QWEN_WINDOW | _EXPERTS | {"shared_expert_intermediate_size": 24},
    "qwen3_moe": _WIDE_HEADS | _QWEN_WINDOW | _EXPERTS | {"sliding_window": 4, "norm_topk_prob": True},
    "gemma": _WIDE_HEADS | {"num_key_value_heads": 1},
    "gemma2": _GEMMA_2 | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "attention_bias": True},
    "gemma3_text": _GEMMA_3,
    "gemma3": {
        "text_config": SIZES | _GEMMA_3 | {"sliding_window": 4},
        "vision_config": _VISION | {"image_size": 4, "patch_size": 2},
        "mm_tokens_per_image": 1,
    },
    "mistral": _WIDE_HEADS | {"sliding_window": 4},
    "mixtral": _WIDE_HEADS | {"sliding_window": 3, "num_local_experts": 4, "num_experts_per_tok": 2},
    "olmo": _GROUPED | {"clip_qkv": 1.2},
    "olmo2": _GROUPED | {"attention_bias": True},
    "phi": _GROUPED | {"partial_rotary_factor": 0.5, "qk_layernorm": True},
    "phi3": _GROUPED | {"partial_rotary_factor": 0.75, "sliding_window": 4, "pad_token_id": None},
    "gptj": {"n_inner": 48, "rotary_dim": 4},
    "gpt_neo": {
        "intermediate_size": 48,
        "num_layers": LAYERS,
        "attention_types": [[["global", "local", "global"], 1]],
        "window_size": 3,
    },
}
# Types that have no family, and so run through stream and module sites alone.
UNMAPPED: dict[str, dict[str, Any]] = {
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": WIDTH},
    "bloom": {},
    "cohere": _GROUPED | {"logit_scale": 0.5},
    "mamba": {"state_size": 4},
}
HYPOTHESIS_ROWS = 160


def word_tokenizer(words: Sequence[str] = WORDS) -> Any:
    """One token for each word, after the BOS and the unknown token."""
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate([*SPECIAL, *words])}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", unk_token="<unk>")


def tiny_model(family: str = "gpt2") -> Any:
    """A new model of 3 layers, 4 heads and width 32, with the same random weights each time."""
    choose("family", family, known := FAMILIES | UNMAPPED)
    options = known[family] if "text_config" in known[family] else SIZES | known[family]
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(options))
    built = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
    generator = torch.Generator().manual_seed(0)
    for name, weight in built.named_parameters():
        # Gemma's norms multiply by 1 + weight.
        gain = weight.ndim == 1 and name.endswith("weight") and not family.startswith("gemma")
        weight.data = gain + 0.2 * torch.randn(weight.shape, generator=generator, dtype=torch.float32)
    return built


def tiny_task(rows: int = 6, seed: int = 0, long_answers: bool = False) -> Task:
    """Prompts of three shapes that differ at position A, and sometimes at B. The answers are random."""
    rng, listed = random.Random(seed), []
    for _ in range(rows):
        length, a, b = rng.choice([(4, 0, 2), (6, 1, 3), (7, 2, 5)])
        clean = rng.choices(WORDS, k=length)
        corrupt = clean.copy()
        for index in [a, b][: rng.randint(1, 2)]:
            corrupt[index] = rng.choice([word for word in WORDS if word != clean[index]])
        words = rng.sample(WORDS, 6)
        answer, foil = (" ".join(words[i : i + (rng.randint(1, 3) if long_answers else 1)]) for i in (0, 3))
        prompts = {"clean": " ".join(clean), "corrupt": " ".join(corrupt)}
        listed.append({**prompts, "answer": answer, "foil": foil, "@A": a, "@B": b})
    return Task(listed)


def tiny_hypothesis(
    graph: nx.DiGraph | None = None, claims: Iterable[str] | None = None, family: str = "gpt2", **options: Any
) -> Hypothesis:
    """A hypothesis on the tiny model, by default of a path from the input through two groups of heads to the logits.

    Each row's answer is the word that its corruption lowers most, and its foil the one raised most, so there is a gap.
    """
    if graph is None:
        graph = nx.DiGraph([("input", "early"), ("early", "late"), ("late", "logits")])
        graph.add_node("early", components=["a0.h0", "a0.h1"], at="A")
        graph.add_node("late", components=["a1.h2", "a1.h3"], at="END")
    model, tokenizer, rows = tiny_model(family), word_tokenizer(), tiny_task(HYPOTHESIS_ROWS).rows
    clean, corrupt = (_next_words(model, tokenizer, [row[side] for row in rows]) for side in ("clean", "corrupt"))
    for row, lowered in zip(rows, clean - corrupt, strict=True):
        row |= {"answer": WORDS[lowered.argmax()], "foil": WORDS[lowered.argmin()]}
    task, options = Task(rows, name="tiny"), {"require_correct": False, **options}
    return Hypothesis("A guess.", model=model, tokenizer=tokenizer, task=task, graph=graph, claims=claims, **options)


@torch.no_grad()
def _next_words(model: Any, tokenizer: Any, prompts: list[str]) -> torch.Tensor:
    """The logits [prompts, words] after each prompt."""
    encoded = [torch.tensor(tokenizer.encode(f"<s> {prompt}")) for prompt in prompts]
    ids = torch.nn.utils.rnn.pad_sequence(encoded, batch_first=True)
    logits = model(ids, attention_mask=torch.ones_like(ids)).logits
    return logits[range(len(ids)), [len(row) - 1 for row in encoded], len(SPECIAL) :]
