"""What the back ends take for granted in transformers, torch and nnsight: each case is exact, or is refused."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import hypotest as ht
import tiny
from hypotest.testing.tiny import FAMILIES

TASK = tiny.task(4)  # its longest prompt has 8 tokens, and the check at load takes 6
SIZES = {"vocab_size": 32, "max_position_embeddings": 40, "num_hidden_layers": 3, "num_attention_heads": 4}


def build(family="gpt2", **options):
    sizes = SIZES | FAMILIES[family] | options
    config = transformers.AutoConfig.for_model(family, hidden_size=32, bos_token_id=0, eos_token_id=0, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        weight.data = (weight.ndim == 1 and name.endswith("weight")) + 0.2 * torch.randn(
            weight.shape, generator=generator
        )
    return model


def lab_of(model, **options):
    return ht.Lab(model, TASK, **{"tokenizer": tiny.TOKENIZER} | options)


@torch.no_grad()
def own(model, on="clean"):
    """The logit difference by the model's own forward pass."""
    ids, values = tiny.TOKENIZER.encode, []
    for row in TASK.rows:
        logits = model(torch.tensor([ids(f"<s> {row[on]}")])).logits[0, -1]
        values.append(float(logits[ids(row["answer"])] - logits[ids(row["foil"])]))
    return values


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **parameters}}


def long_rope(original):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    return rope("longrope", factor=4.0, original_max_position_embeddings=original, **factors)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}),
        ("gpt2", {"scale_attn_weights": False, "n_inner": 20, "add_cross_attention": True}),
        ("gpt2", {"activation_function": "relu", "tie_word_embeddings": False}),
        ("gpt2", {"activation_function": "gelu"}),
        ("gpt2", {"activation_function": "gelu_pytorch_tanh"}),
        ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False, "hidden_act": "gelu_fast"}),
        ("gpt_neox", rope("linear", factor=2.0, partial_rotary_factor=0.5)),
        ("llama", {"head_dim": 12, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", rope("dynamic", factor=4.0)),
        ("llama", rope("yarn", factor=4.0, original_max_position_embeddings=10)),
        ("llama", long_rope(8)),
    ],
)
def test_a_configuration_gives_the_models_own_values(family, options):
    lab = lab_of(model := build(family, **options))
    np.testing.assert_allclose(lab.run(), own(model), atol=1e-4)
    np.testing.assert_allclose(lab.run(ht.Patch("input")), own(model, "corrupt"), atol=1e-4)
    by_edges = lab.run(ht.PatchPath("input", "a0", "qkv", through_mlps=False))
    np.testing.assert_allclose(by_edges, lab.run(ht.Patch("a0")), atol=1e-4)


def test_a_prompt_past_the_length_at_which_rotary_positions_change_is_refused():
    with pytest.raises(ht.InputError, match="takes 8 tokens, and the model's context holds 7"):
        lab_of(build("llama", **long_rope(7)))


@pytest.mark.parametrize("backend", ["packed", "trace"])
@pytest.mark.parametrize("window", [1, 7, 8])
def test_a_sliding_window_is_exact_whether_or_not_a_prompt_fills_it(window, backend):
    model = build("mistral", sliding_window=window)
    np.testing.assert_allclose(lab_of(model, backend=backend).run(), own(model), atol=1e-4)


def test_attention_that_is_not_causal_is_refused():
    with pytest.raises(ht.InputError, match="not causal"):
        lab_of(build(is_causal=False)).run()


def test_a_hook_that_spares_the_first_tokens_is_refused():
    def hook(module, args, output):
        output[:, 6:] = 0

    (model := build()).transformer.h[0].mlp.register_forward_hook(hook)
    with pytest.raises(ht.InputError, match=r"hook on transformer\.h\.0\.mlp"):
        lab_of(model).run()


def test_a_model_that_gave_hidden_states_or_that_nnsight_wrapped_is_exact():
    import nnsight

    model = build()
    model(torch.tensor([[1, 2]]), output_hidden_states=True)
    wrapped = nnsight.NNsight(model)
    np.testing.assert_allclose(lab_of(model).run(), own(model), atol=1e-4)
    for backend in ("packed", "trace"):
        lab = lab_of(wrapped, backend=backend)
        np.testing.assert_allclose(lab.run(ht.Patch("input")), own(model, "corrupt"), atol=1e-4)
    with wrapped.trace(torch.tensor([[1, 2]])):
        logits = wrapped.lm_head.output.save()
    assert torch.equal(logits, model(torch.tensor([[1, 2]])).logits)


class Adapted(nn.Module):
    """As in PEFT, its weight is that of the layer inside, without the adapter."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.adapter = inner, nn.Linear(32, 32)

    weight = property(lambda self: self.inner.weight)
    bias = property(lambda self: self.inner.bias)

    def forward(self, x):
        return self.inner(x) + self.adapter(x)


@pytest.mark.parametrize("name", ["q_proj", "o_proj"])
def test_an_adapter_runs_on_trace_and_its_weights_are_refused(name):
    attention = (model := build("llama")).model.layers[1].self_attn
    setattr(attention, name, Adapted(getattr(attention, name)))
    lab = lab_of(model)
    assert lab.model.backend == "trace" and f"self_attn.{name} is a" in lab.model.backend_reason
    np.testing.assert_allclose(lab.run(), own(model), atol=1e-4)
    np.testing.assert_allclose(lab.run(ht.PatchPath("resid1", "a1")), lab.run(ht.Patch("a1")), atol=1e-4)
    with pytest.raises(ht.InputError, match=f"layers.1.self_attn.{name} is a .*Adapted"):
        lab.weights("a1.h0")


def test_what_cannot_be_run_is_named():
    with pytest.raises(ht.InputError, match="meta device"):
        lab_of(build().to("meta"))
    with pytest.raises(ht.InputError, match="is quantised"):
        lab_of(build(quantization_config={"quant_method": "gptq", "bits": 4}))
    with pytest.raises(ht.InputError, match="not ByT5Tokenizer"):
        lab_of(build(), tokenizer=transformers.ByT5Tokenizer())
    with pytest.raises(ht.InputError, match="knows only 0 to 9"):
        lab_of(build(vocab_size=10)).run()


def test_a_lab_refuses_weights_that_changed_under_it():
    lab = lab_of(model := build())
    lab.run()
    with torch.no_grad():
        model.transformer.h[1].mlp.c_proj.weight.zero_()
    with pytest.raises(ht.InputError, match="Make a new lab"):
        lab.run(ht.Patch("a0"))
    np.testing.assert_allclose(lab_of(model).run(), own(model), atol=1e-4)


def test_torchs_modes_change_no_number():
    lab, expected = lab_of(model := build()), lab_of(model).gradients("m1@END")
    with torch.inference_mode():
        np.testing.assert_allclose(lab.run(), own(model), atol=1e-4)
        with pytest.raises(ht.InputError, match="inference_mode"):
            lab.gradients("m1@END")
    with torch.autocast("cpu"), pytest.raises(ht.InputError, match="autocast"):
        lab.run(ht.Patch("a0"))
    with torch.no_grad():
        torch.testing.assert_close(lab.gradients("m1@END"), expected)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, ValueError])
def test_an_exception_leaves_a_trace_as_it_is_and_the_lab_works_on(kind):
    def fail(values):
        raise kind

    before = (lab := lab_of(build())).run(ht.Patch("a0"))
    with pytest.raises(kind):
        lab.run(ht.Apply("m1", fail))
    assert np.array_equal(lab.run(ht.Patch("a0")), before) and torch.is_grad_enabled()
