"""The built-in model families. To add one, add it to `FAMILIES`."""

from dataclasses import replace

from hypotest.core.hooks import hookimpl
from hypotest.models.family import Family

QK_NORMS = ("self_attn.q_norm", "self_attn.k_norm")

GPT2 = Family(
    "gpt2",
    blocks="transformer.h",
    final_norm="transformer.ln_f",
    rotary=None,
    positions="transformer.wpe",
    attention_norm="ln_1",
    attention="attn",
    qkv=("attn.c_attn",),
    attention_out="attn.c_proj",
    mlp_norm="ln_2",
    mlp_out="mlp.c_proj",
    gelu=("mlp.c_fc", "mlp.act"),
    packed=True,
)
QWEN2 = Family("qwen2", window="sliding_window", layer_types="layer_types", packed=True)
GEMMA2 = replace(
    QWEN2,
    model_type="gemma2",
    attention_post_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    mlp_post_norm="post_feedforward_layernorm",
)

FAMILIES = [
    GPT2,
    replace(
        GPT2,
        model_type="gpt_neo",
        attention="attn.attention",
        qkv=("attn.attention.q_proj", "attn.attention.k_proj", "attn.attention.v_proj"),
        attention_out="attn.attention.out_proj",
        window="window_size",
        layer_types="attention_layers",
        scaled=False,
        attend="_attn",
        packed=False,
    ),
    replace(
        GPT2,
        model_type="gptj",
        positions=None,
        qkv=("attn.q_proj", "attn.k_proj", "attn.v_proj"),
        attention_out="attn.out_proj",
        mlp_norm="ln_1",
        mlp_out="mlp.fc_out",
        gelu=None,
        parallel=True,
        attend="_attn",
        packed=False,
    ),
    Family(
        "gpt_neox",
        blocks="gpt_neox.layers",
        final_norm="gpt_neox.final_layer_norm",
        rotary="gpt_neox.rotary_emb",
        attention="attention",
        qkv=("attention.query_key_value",),
        attention_out="attention.dense",
        mlp_out="mlp.dense_4h_to_h",
        gelu=("mlp.dense_h_to_4h", "mlp.act"),
        parallel="use_parallel_residual",
        interleaved=True,
        packed=True,
    ),
    Family("llama", packed=True),
    Family("mistral", window="sliding_window", packed=True),
    Family("mixtral", mlp_out=None, window="sliding_window"),
    QWEN2,
    replace(QWEN2, model_type="qwen3", qk_norms=QK_NORMS),
    Family("qwen2_moe", mlp_out=None, window="sliding_window", layer_types="layer_types"),
    Family("qwen3_moe", mlp_out=None, window="sliding_window", qk_norms=QK_NORMS),
    Family("gemma", packed=True),
    GEMMA2,
    replace(GEMMA2, model_type="gemma3_text", qk_norms=QK_NORMS),
    replace(
        GEMMA2,
        model_type="gemma3",
        blocks="model.language_model.layers",
        final_norm="model.language_model.norm",
        rotary="model.language_model.rotary_emb",
        qk_norms=QK_NORMS,
    ),
    Family("olmo"),
    Family(
        "olmo2",
        attention_norm=None,
        qk_norms=QK_NORMS,
        attention_post_norm="post_attention_layernorm",
        mlp_norm=None,
        mlp_post_norm="post_feedforward_layernorm",
    ),
    Family(
        "phi",
        final_norm="model.final_layernorm",
        qk_norms=("self_attn.q_layernorm", "self_attn.k_layernorm"),
        attention_out="self_attn.dense",
        mlp_norm="input_layernorm",
        mlp_out="mlp.fc2",
        gelu=("mlp.fc1", "mlp.activation_fn"),
        parallel=True,
        packed=True,
    ),
    Family("phi3", qkv=("self_attn.qkv_proj",), window="sliding_window", packed=True),
]


@hookimpl
def hypotest_families() -> list[Family]:
    return FAMILIES
