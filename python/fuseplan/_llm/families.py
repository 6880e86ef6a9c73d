"""A config's keys as a `Model`, with the meanings that Hugging Face Transformers gives them."""

import warnings
from typing import Any

from fuseplan._core.checks import one_of, shown, whole_numbers
from fuseplan._core.errors import FuseplanError, FuseplanWarning
from fuseplan._core.keys import _first_frame_outside
from fuseplan._core.values import brief
from fuseplan._llm.keys import Keys
from fuseplan._llm.model import Attention, Experts, LatentAttention, Mlp, Model
from fuseplan._llm.quantization import quantized

_MOST_LAYERS, _MOST_HEADS = 2**10, 2**16
_QWEN = {"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}
_GEMMA = {"head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True}
_GEMMA_2 = _GEMMA | {"num_key_value_heads": 4, "sliding_window": 4096}
# What each family takes for a key that is left out. Sizes are required, but Gemma 3's own configs
# rely on two.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "mixtral": {"num_key_value_heads": 8},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "qwen3_moe": _QWEN | {"num_key_value_heads": 4},
    "gemma": _GEMMA | {"num_key_value_heads": 16},
    "gemma2": _GEMMA_2 | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    "gemma3_text": _GEMMA_2 | {"num_attention_heads": 8, "vocab_size": 262_208},
    "phi3": {},
    "gpt2": {"activation_function": "gelu_new", "tie_word_embeddings": True},
    "gpt_oss": {"num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128},
    "deepseek_v3": {"first_k_dense_replace": 3, "n_shared_experts": 1, "q_lora_rank": 1536},
}
_WITH_POST_NORMS = "gemma2", "gemma3_text"
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "relu": "relu", "gelu": "gelu"} | dict.fromkeys(
    ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"
)
# Labels, settings of training, sampling or a runtime, and constants of the arithmetic.
_FREE = (
    r"_.*|.*_(token_ids?|token_index|version|eps|epsilon|dropout|pdrop|coef|theta|penalty)|"
    r"(output|summary|unsloth|scale_attn|begin_suppress|suppress|return_dict|forced)_?.*|"
    r"(torch_)?dtype|auto_map|model_name|name_or_path|id2label|label2id|task_specific_params|"
    r"transformers\.js_config|initializer_range|use_cache|cache_implementation|pretraining_tp|"
    r"attn_implementation|gradient_checkpointing|is_llama_config|is_decoder|tokenizer_class|"
    r"min_length|do_sample|temperature|top_[kp]|typical_p|num_(beams|beam_groups|return_.*)|"
    r"rope_(interleaved?|local_base_freq)|original_max_position_embeddings|interpolate_factor|"
    r"initial_context_length|query_pre_attn_scalar|reorder_and_upcast_attn|n_ctx|"
    r"predict_special_tokens|swiglu_(alpha|limit)|router_jitter_noise|norm_topk_prob|"
    r"routed_scaling_factor|aux_loss_alpha|seq_aux|ep_size|no_repeat_ngram_size|early_stopping|"
    r"(use_)?flash_att(n|ention)(_2)?|(model_)?max_(seq(uence)?_)?len(gth)?|max_new_tokens"
)
_FREE_IN = {
    "gemma": "hidden_act",
    "gemma2": "hidden_act|sliding_window_size",
    "gemma3_text": "hidden_act",
    "gpt_oss": "hidden_act",
    # The layers that predict further tokens are no part of plain decoding.
    "deepseek_v3": "n_group|topk_group|num_(nextn_predict|mtp)_layers|num_key_value_heads|"
    "(qk_)?head_dim",
}


def read_model(data: object, *, with_quantization: bool = True) -> Model:
    outer = keys = Keys(data)
    if (family := keys.get("model_type")) is None:
        raise FuseplanError("the config has no 'model_type'; is it a Hugging Face config.json?")
    if family == "gemma3":
        keys, family = outer.object("text_config") or Keys({}, "text_config."), "gemma3_text"
        keys.expect("model_type", family)
        message = "only the language model is priced, without what its vision_config describes"
        warnings.warn(message, FuseplanWarning, stacklevel=_first_frame_outside())
    if not isinstance(family, str) or family not in _DEFAULTS:
        known = ", ".join(sorted([*_DEFAULTS, "gemma3"]))
        raise FuseplanError(f"model_type is {shown(family)}; the known families are {known}")
    for name in outer.items("architectures"):
        if not str(name).endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")):
            raise FuseplanError(f"architectures has {brief(name)}, which does not generate text")
    keys.defaults = _DEFAULTS[family]
    if keys is not outer:
        keys.defaults = {
            **keys.defaults,
            "tie_word_embeddings": outer.flag("tie_word_embeddings", True),
        }
    quantization = outer.object("quantization_config|compression_config")
    model = quantized(_model(keys, family), quantization if with_quantization else None)
    keys.check_rest(f"{_FREE}|architectures|{_FREE_IN.get(family, '')}", family)
    if keys is not outer:
        outer.check_rest(f"{_FREE}|vision_config|mm_tokens_per_image", "gemma3")
    return model


def _model(keys: Keys, family: str) -> Model:
    is_gpt2 = family == "gpt2"
    width = keys.size("n_embd|hidden_size" if is_gpt2 else "hidden_size")
    count = keys.size("n_layer|" * is_gpt2 + "num_hidden_layers", most=_MOST_LAYERS)
    heads = keys.size("n_head|" * is_gpt2 + "num_attention_heads", most=_MOST_HEADS)
    # The kind of scaling changes only the angles, which are looked up.
    ropes = list(filter(None, map(keys.object, ("rope_parameters", "rope_scaling"))))
    if family == "deepseek_v3":
        attentions: list[Any] = [_latent_attention(keys, heads)] * count
    else:
        shares = (x.number("partial_rotary_factor", most=1) for x in (*ropes, keys))
        turning = min(filter(None, shares), default=1.0)
        attention = _attention(keys, family, width, heads, 0.0 if is_gpt2 else turning)
        attentions = [attention._replace(window=x) for x in _windows(keys, family, count)]
    return Model(
        family,
        width,
        keys.size("vocab_size"),
        tuple(zip(attentions, _feed_forwards(keys, family, width, count), strict=True)),
        keys.size("n_positions|max_position_embeddings")
        if is_gpt2
        else keys.optional_size("max_position_embeddings"),
        is_tied=keys.flag("tie_word_embeddings"),
        has_positions=is_gpt2,
        scales_embedding=family.startswith("gemma"),
        has_post_norms=family in _WITH_POST_NORMS,
        logit_cap=keys.number("final_logit_softcapping") if family in _WITH_POST_NORMS else None,
    )


def _attention(keys: Keys, family: str, width: int, heads: int, turning: float) -> Attention:
    is_gpt2 = family == "gpt2"
    groups = heads if is_gpt2 else keys.size("num_key_value_heads", heads)
    size = None if is_gpt2 else keys.optional_size("head_dim")
    if heads % groups:
        raise FuseplanError(
            f"num_key_value_heads is {groups:,}; it must divide the {heads:,} heads"
        )
    if size is None and width % heads:
        raise FuseplanError(f"{heads:,} heads do not divide {width:,} features, with no head_dim")
    size, bias = size or width // heads, is_gpt2
    if family not in ("mistral", "mixtral", "qwen2", "phi3", "gpt2"):
        bias = keys.flag("attention_bias", family == "gpt_oss")
    keys.expect("full_attn_mod", 1)
    keys.expect("use_qk_norm", has_norms := family in ("qwen3", "qwen3_moe", "gemma3_text"))
    return Attention(
        heads,
        groups,
        size,
        rotary=int(size * turning) // 2 * 2,
        bias=bias or family == "qwen2",
        output_bias=bias,
        head_norms=has_norms,
        softcap=keys.number("attn_logit_softcapping") if family in _WITH_POST_NORMS else None,
        sinks=family == "gpt_oss",
    )


def _latent_attention(keys: Keys, heads: int) -> LatentAttention:
    names = "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"
    latent, size, rotary, value_size = map(keys.size, names)
    if rotary % 2:
        raise FuseplanError(f"qk_rope_head_dim is {rotary:,}; it must be even")
    query_latent = keys.optional_size("q_lora_rank")
    return LatentAttention(heads, latent, size, rotary, value_size, query_latent)


def _windows(keys: Keys, family: str, count: int) -> list[int | None]:
    """Each layer's window, or None where it sees every token."""
    window, slides = None, [True] * count
    if family.startswith("qwen"):
        first, _ = keys.size("max_window_layers", 0, least=0), keys.get("sliding_window")
        window = keys.optional_size("sliding_window") if keys.flag("use_sliding_window") else None
        slides = [at >= first or family == "qwen3_moe" for at in range(count)]
    elif family not in ("llama", "gemma", "gpt2"):
        window = keys.optional_size("sliding_window")
    if family in (*_WITH_POST_NORMS, "gpt_oss"):
        period = keys.size("sliding_window_pattern", 6) if family == "gemma3_text" else 2
        slides = [(at + 1) % period > 0 for at in range(count)]
    if keys.get("layer_types") is not None:
        kinds = "full_attention", *["sliding_attention"] * bool(window)
        listed = enumerate(keys.items("layer_types"))
        slides = [one_of(kind, kinds, f"layer_types[{at}]") != kinds[0] for at, kind in listed]
        if len(slides) != count:
            raise FuseplanError(f"layer_types has {len(slides):,} entries, for {count:,} layers")
    return [window if is_sliding else None for is_sliding in slides]


def _feed_forwards(keys: Keys, family: str, width: int, count: int) -> list[Mlp | Experts]:
    key = "hidden_activation" if family.startswith("gemma") else "hidden_act"
    key = "activation_function" if family == "gpt2" else key
    function = _ACTIVATIONS[keys.choice(key, _ACTIVATIONS, keys.defaults.get(key, "silu"))]
    if family == "gpt2":
        return [Mlp(keys.size("n_inner", 4 * width), function, True, is_gated=False)] * count
    bias = family == "llama" and keys.flag("mlp_bias")
    dense = Mlp(keys.size("intermediate_size"), function, bias)
    if family not in ("mixtral", "qwen3_moe", "gpt_oss", "deepseek_v3"):
        return [dense] * count

    is_deepseek, is_oss = family == "deepseek_v3", family == "gpt_oss"
    hidden, shared, is_sparse = dense.hidden, 0, [True] * count
    if is_deepseek:
        keys.expect("moe_layer_freq", 1)
        keys.expect("scoring_func", "sigmoid")
        keys.expect("topk_method", "noaux_tc")
        hidden, shared = keys.size("moe_intermediate_size"), keys.size("n_shared_experts", 0, 0)
        is_sparse = [at >= keys.size("first_k_dense_replace", least=0) for at in range(count)]
    elif family == "qwen3_moe":
        hidden, step = keys.size("moe_intermediate_size"), keys.size("decoder_sparse_step", 1)
        only = whole_numbers(keys.items("mlp_only_layers"), "mlp_only_layers")
        is_sparse = [at not in only and (at + 1) % step == 0 for at in range(count)]
    experts = keys.size("n_routed_experts|" * is_deepseek + "num_local_experts|num_experts")
    top_k = keys.size("num_experts_per_tok|experts_per_token", most=experts)
    function = "clipped_silu" if is_oss else function
    sparse = Experts(hidden, experts, top_k, function, is_oss, is_deepseek, shared)
    return [sparse if x else dense for x in is_sparse]
