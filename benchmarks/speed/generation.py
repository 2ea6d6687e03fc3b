"""python -m benchmarks.speed.generation: steered text for 65 vectors at 5 doses, beside steering-vectors and repeng.

The peers are not among the extras. repeng 0.4.0 on PyPI fails with NumPy 2, so take it from its repository:
pip install steering-vectors git+https://github.com/vgel/repeng
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any

import numpy as np
import torch
import transformers
import typer

import hypotest as ht
from hypotest.backends.linear import product

MODEL, LAYER, CONTROLS, DOSES = "HuggingFaceTB/SmolLM2-135M-Instruct", 10, 64, (-1.0, -0.5, 0.5, 1.0, 2.0)
STRENGTH = 0.25  # of the stream's norm at dose 1, so that the runs say different things
LEAST_SAME = 0.95  # Rounding may break a near tie between two tokens the other way.
QUESTIONS = (
    "How was your day?",
    "Describe a winter morning.",
    "What do you think of Mondays?",
    "Tell me about the sea.",
    "Write the first line of a letter to an old friend.",
    "I start a new job tomorrow. What should I expect?",
    "Is it worth learning to cook?",
    "Review the last book that you read.",
    "My train is two hours late, and the station cafe has closed. What now?",
    "What will cities be like in fifty years?",
    "Say something about cats.",
    "We are moving to a small town in the north next spring. How will we find it there?",
    "Why do people run marathons?",
    "Give me advice on growing tomatoes on a balcony.",
    "It has rained all week. Any plans for the weekend?",
    "Tell a story.",
)
CHATS = [[{"role": "user", "content": question}] for question in QUESTIONS]
Steering = Callable[[Any, np.ndarray], AbstractContextManager[None]]
Tokens = list[list[tuple[int, ...]]]  # [runs][prompts]


def steering_vectors(model: Any, vector: np.ndarray) -> AbstractContextManager[None]:
    from steering_vectors import SteeringVector

    return SteeringVector({LAYER - 1: torch.from_numpy(vector)}).apply(model, min_token_index=-1)


@contextmanager
def repeng(model: Any, vector: np.ndarray) -> Iterator[None]:
    """It adds at every token, unless its operator leaves out all but the last of each pass."""
    from repeng import ControlModel, ControlVector

    def at_the_end(stream: torch.Tensor, added: torch.Tensor) -> torch.Tensor:
        stream[:, -1] += added[:, -1]
        return stream

    controlled = ControlModel(model, [LAYER - 1])
    controlled.set_control(ControlVector(model.config.model_type, {LAYER - 1: vector}), operator=at_the_end)
    try:
        yield
    finally:
        controlled.unwrap()


PEERS: dict[str, Steering] = {"steering-vectors": steering_vectors, "repeng": repeng}


def load() -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    return model, transformers.AutoTokenizer.from_pretrained(MODEL)


def padded(tokenizer: Any) -> Any:
    texts = tokenizer.apply_chat_template(CHATS, add_generation_prompt=True, tokenize=False)
    return tokenizer(texts, add_special_tokens=False, padding=True, padding_side="left", return_tensors="pt")


def added_vectors(lab: ht.Lab) -> np.ndarray:
    """[runs, width]: a direction, then random ones of its norm, each at every dose."""
    direction = ht.Direction.from_system_prompts("You are full of joy.", "You are deeply sad.", QUESTIONS)
    positive, negative = (
        lab.on_texts(chats).read(f"resid{LAYER}@END").mean(0) for chats in (direction.positive, direction.negative)
    )
    drawn = np.random.default_rng(0).standard_normal((CONTROLS, len(positive)))
    vectors = np.vstack([(positive - negative).numpy(), drawn])
    vectors *= STRENGTH * float(positive.norm()) / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.array([dose * vector for vector in vectors for dose in DOSES], np.float32)


def by_peer(steering: Steering, model: Any, batch: Any, vectors: np.ndarray, count: int) -> Tokens:
    """One call of `generate` for each run, on all prompts."""
    end, found = model.generation_config.eos_token_id, []
    for vector in vectors:
        with steering(model, vector):
            rows = model.generate(**batch, max_new_tokens=count, do_sample=False)[:, batch.input_ids.shape[1] :]
        found.append([tuple(ids[: ids.index(end) + 1] if end in ids else ids) for ids in rows.tolist()])
    return found


def by_lab(lab: ht.Lab, vectors: np.ndarray, count: int) -> Tokens:
    lab.engine.forget()
    runs = [ht.Add(f"resid{LAYER}@END:", vector) for vector in vectors]
    return [[text.tokens for text in texts] for texts in lab.generate_many(runs, max_new_tokens=count)]


def timed(work: Callable[..., Tokens], *arguments: Any, vectors: np.ndarray, count: int) -> tuple[float, Tokens]:
    work(*arguments, vectors[:1], 2)
    start = time.perf_counter()
    tokens = work(*arguments, vectors, count)
    return time.perf_counter() - start, tokens


def operations(model: Any, prompt_tokens: int, generated: Tokens) -> int:
    """Twice the weights that each token meets. Prompts count once, and a run's first token only from the edit on."""
    blocks = [sum(each.numel() for each in block.parameters() if each.ndim == 2) for block in model.model.layers]
    lengths, head = [len(tokens) for run in generated for tokens in run], model.lm_head.weight.numel()
    first, later = len(lengths), sum(lengths) - len(lengths)
    return 2 * ((prompt_tokens + later) * sum(blocks) + first * sum(blocks[LAYER:]) + (first + later) * head)


def peak(shapes: Sequence[tuple[int, int, int]] = ((2048, 2048, 2048), (4096, 576, 1536), (4096, 1536, 576))) -> float:
    """Operations a second, in the fastest of a few large fp32 products."""
    rates = []
    for rows, inner, columns in shapes:
        x, weight = torch.randn(rows, inner), torch.randn(columns, inner)
        for _ in range(5):
            start = time.perf_counter()
            product(x, weight)
            rates.append(2 * rows * inner * columns / (time.perf_counter() - start))
    return max(rates)


def main(
    tokens: Annotated[int, typer.Option(min=1, help="New tokens for each prompt.")] = 16,
    peer_runs: Annotated[int, typer.Option(min=1, help="Runs that a peer is timed on. Its time is scaled.")] = 10,
) -> None:
    model, tokenizer = load()
    lab, batch = ht.Lab(model, ht.Task.from_texts(CHATS), tokenizer=tokenizer, device="cpu"), padded(tokenizer)
    vectors = added_vectors(lab)
    ours, generated = timed(by_lab, lab, vectors=vectors, count=tokens)
    rate, best = operations(model, int(batch.attention_mask.sum()), generated) / ours, peak()
    print(f"{len(vectors)} runs of {len(CHATS)} prompts, up to {tokens} new tokens, {torch.get_num_threads()} threads.")
    print(f"Ours: {rate / 1e9:.0f} GFLOP/s, **{rate / best:.0%}** of the matrix-product peak of {best / 1e9:.0f}.\n")
    print("| Peer | Runs timed | Peer, scaled, s | Ours, s | Ratio | Same tokens |\n" + "|---" * 6 + "|")
    some, shares = np.unique(np.linspace(0, len(vectors) - 1, peer_runs).round().astype(int)), []
    for name, steering in PEERS.items():
        seconds, expected = timed(by_peer, steering, model, batch, vectors=vectors[some], count=tokens)
        pairs = [
            pair for run, rows in zip(some, expected, strict=True) for pair in zip(generated[run], rows, strict=True)
        ]
        shares.append(np.mean([one == other for one, other in pairs]))
        theirs = seconds * len(vectors) / len(some)
        times = f"{theirs:.0f} | {ours:.1f} | **{theirs / ours:.1f}x**"
        print(f"| {name} | {len(some)} | {times} | {shares[-1]:.1%} |", flush=True)
    if min(shares) < LEAST_SAME:
        raise SystemExit(f"Fewer than {LEAST_SAME:.0%} of the sequences have the same tokens.")


if __name__ == "__main__":
    typer.run(main)
