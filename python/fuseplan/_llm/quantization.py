"""The widths of a model's matrices: those of its `quantization_config`, and then the user's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from fuseplan._core.checks import as_list, whole_between
from fuseplan._core.chip.op_checks import MAX_BITS
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief
from fuseplan._llm.keys import Keys
from fuseplan._llm.model import FLOATS, Attention, Experts, LatentAttention, Model, Sublayer
from fuseplan.chip.blocks import Quantization

_METHODS = (
    *("awq", "bitsandbytes", "compressed-tensors", "fbgemm_fp8"),
    *("fp8", "gptq", "modelopt", "mxfp4"),
)
_EXCEPTIONS = (
    *("modules_to_not_convert", "ignored_layers", "ignore"),
    *("llm_int8_skip_modules", "exclude_modules"),
)
_SCALE_BITS = 16
# Those of NVIDIA's Model Optimizer.
_ALGORITHMS = {
    "fp8": Quantization(8, activation_bits=8),
    "fp8_per_channel_per_token": Quantization(8, activation_bits=8, dynamic=True),
    "nvfp4": Quantization(4, 16, 8, 4, dynamic=True),
    "w4a16_nvfp4": Quantization(4, 16, 8),
    "w4a16_awq": Quantization(4, 128, _SCALE_BITS),
    "w4a8_awq": Quantization(4, 128, _SCALE_BITS, 8),
    "w8a16": Quantization(8, 0, _SCALE_BITS),
    "w8a8_sq_per_channel": Quantization(8, activation_bits=8),
}
_CACHE_ALGORITHM = "kv_cache_quant_algo"
_CACHE_BITS = {"fp8": 8, "int8": 8}
# How the codes were chosen and which kernel reads them.
_FREE = (
    r"_.*|.*(version|backend|format|fmt|exllama.*|cuda.*|dtype|threshold|_name|_path|_id|seqlen)|"
    r"activation_scale_ub|weight_block_size|damp_.*|desc_act|act_group_aware|sym|"
    r"static_groups|true_sequential|dataset|tokenizer|batch_size|meta|max_input_length|"
    r"cache_block_outputs|block_name_to_quantize|module_name_preceding_first_block|do_fuse|"
    r"fuse_max_seq_len|bnb_4bit_quant_(type|storage)|llm_int8_enable_fp32_cpu_offload|"
    r"global_compression_ratio|quantization_status|enable_(quanted_input|.*_tuning)|iters|"
    r"(minmax_)?lr|n_?samples|amp|low_gpu_mem_usage|gradient_accumulate_steps|train_bs|"
    r"producer|quant_library|pre_quant_scale"
)


def quantized(model: Model, keys: Keys | None) -> Model:
    if keys is None:
        return model
    # The first configs of these two named no method.
    is_loaded = keys.flag("load_in_4bit") or keys.flag("load_in_8bit")
    is_optimized = keys.get("quant_algo") or keys.get(_CACHE_ALGORITHM)
    implied = "bitsandbytes" if is_loaded else "modelopt" if is_optimized else None
    method = keys.choice("quant_method", _METHODS, implied)
    form, is_excepted = _format(keys, method), _matcher(keys)
    key = "modules_in_block_to_quantize"
    only = tuple(f".{x}" for own in keys.items(key) for x in as_list(own, f"an entry of {key}"))

    def of_sublayer(at: int, sublayer: Sublayer) -> Quantization:
        names = _modules(model.family, at, sublayer)
        kept = [x for x in names if is_excepted(x) or (only and not x.endswith(only))]
        if 0 < len(kept) < len(names):
            raise FuseplanError(
                f"quantization_config leaves out {kept[0]}, but not the matrices beside it; only a "
                "layer's whole attention or whole MLP can be left out"
            )
        return FLOATS if kept or (method == "mxfp4" and not isinstance(sublayer, Experts)) else form

    # The others never touch the head.
    has_head = keys.flag("lm_head") or (method == "compressed-tensors" and not model.is_tied)
    head = form if has_head and not is_excepted("lm_head") else FLOATS
    cache_bits = _cache_bits(keys)
    keys.check_rest(_FREE, method)
    return _with_formats(model, of_sublayer)._replace(
        head=head,
        embedding_bits=head.bits if model.is_tied else None,
        cache_bits=cache_bits,
    )


def _cache_bits(keys: Keys) -> int | None:
    scheme = keys.get(key := "kv_cache_scheme")
    if keys.get(_CACHE_ALGORITHM) is not None:
        return _CACHE_BITS[keys.choice(_CACHE_ALGORITHM, _CACHE_BITS)]
    if isinstance(scheme, str):
        return _CACHE_BITS[keys.choice(key, _CACHE_BITS)]
    if (cache := keys.object(key)) is None:
        return None
    # A cache has no room for the scales of groups.
    cache.expect("group_size", 0, -1)
    return cache.size("num_bits", most=MAX_BITS)


def with_widths(
    model: Model, floats: int, weight: object, activation: object, cache: object
) -> Model:
    """Each width that is given replaces the config's. One of `floats` bits needs no cast."""
    given = {"weight_bits": weight, "activation_bits": activation, "cache_bits": cache}
    bits = {k: whole_between(x, k, most=MAX_BITS) for k, x in given.items() if x is not None}
    own = {key: None if x == floats else x for key, x in bits.items()}

    def changed(form: Quantization) -> Quantization:
        if "weight_bits" in own and own["weight_bits"] != form.bits:
            # Under floats, narrow activations would gain nothing.
            form = form if own["weight_bits"] else FLOATS
            form = replace(form, bits=own["weight_bits"], group=None, scale_bits=None)
        if (taken := own.get("activation_bits", form.activation_bits)) != form.activation_bits:
            # Nothing was calibrated for this width, so the scales must be found on the way.
            form = replace(form, activation_bits=taken, dynamic=taken is not None)
        return form

    return _with_formats(model, lambda _, x: changed(x.weight_bits))._replace(
        head=changed(model.head),
        embedding_bits=own.get("weight_bits", model.embedding_bits),
        cache_bits=own.get("cache_bits", model.cache_bits or own.get("activation_bits")),
    )


def _with_formats(model: Model, form: Callable[[int, Sublayer], Quantization]) -> Model:
    layers = enumerate(model.layers)
    return model._replace(
        layers=tuple(tuple(x._replace(weight_bits=form(at, x)) for x in own) for at, own in layers)
    )


def _format(keys: Keys, method: str) -> Quantization:
    if method == "mxfp4":
        return Quantization(4, 32, 8)
    if method in ("awq", "gptq"):
        bits = keys.size("bits|w_bit", 4 if method == "awq" else None, most=8)
        group = keys.size("group_size|q_group_size", 128, least=-1)
        has_zeros = method == "gptq" or keys.flag("zero_point", True)
        return Quantization(bits, max(group, 0), _SCALE_BITS + bits * has_zeros)
    if method == "compressed-tensors":
        return _compressed(keys)
    if method == "modelopt":
        return _optimized(keys)
    if method == "bitsandbytes":
        is_nested, is_8 = keys.flag("bnb_4bit_use_double_quant"), keys.flag("load_in_8bit")
        if keys.flag("load_in_4bit") == is_8:
            raise FuseplanError("quantization_config needs one of load_in_4bit and load_in_8bit")
        if not is_8:
            return Quantization(4, 64, 8 if is_nested else 32)
    scheme = keys.choice("activation_scheme", ("dynamic", "static"), "dynamic")
    return Quantization(8, activation_bits=8, dynamic=scheme == "dynamic")


def _compressed(keys: Keys) -> Quantization:
    groups, place = keys.get("config_groups"), keys.place("config_groups")
    if not isinstance(groups, dict) or len(groups) != 1:
        raise FuseplanError(f"{place} is {brief(groups)}; only one group is understood")
    ((name, data),) = groups.items()
    group = Keys(data, f"{place}.{name}.")
    group.expect("targets", ["Linear"])
    weights, inputs = group.object("weights"), group.object("input_activations")
    group.check_rest("format", "compressed-tensors")
    if sparsity := keys.object("sparsity_config"):
        sparsity.expect("format", "dense")
        sparsity.expect("sparsity_structure", "unstructured", "0:0")
    taken = inputs.size("num_bits", most=MAX_BITS) if inputs else None
    # "local" is for a scale in each small group.
    is_dynamic = inputs is not None and (inputs.get("dynamic") == "local" or inputs.flag("dynamic"))
    if weights is None:
        return Quantization(activation_bits=taken, dynamic=is_dynamic)
    bits, size = weights.size("num_bits", most=MAX_BITS), weights.size("group_size", 0, least=-1)
    # Floats of 4 bits, as in MXFP4 and NVFP4, have a byte for a scale.
    scale = 8 if weights.get("type") == "float" and bits < 8 else _SCALE_BITS
    zeros = 0 if weights.flag("symmetric", True) else bits
    return Quantization(bits, max(size, 0), scale + zeros, taken, is_dynamic)


def _optimized(keys: Keys) -> Quantization:
    """Its `config_groups` only spell its algorithm out, but may alone have a group's size."""
    if keys.get("quant_algo") is None and keys.get(_CACHE_ALGORITHM):
        return FLOATS
    form = _ALGORITHMS[keys.choice("quant_algo", _ALGORITHMS)]
    keys.expect("has_zero_point", False)
    spelled = keys.get("config_groups") and _compressed(keys).group
    size = keys.size("group_size", spelled or form.group or 0, least=-1)
    return replace(form, group=max(size, 0)) if form.group else form


def _matcher(keys: Keys) -> Callable[[str], object]:
    """Whether the config names a module or one that holds it, with `*` or after `re:`."""
    patterns = []
    for key in _EXCEPTIONS:
        for name in map(str, keys.items(key)):
            # Gemma 3's checkpoints have their layers within this.
            plain = re.escape(name.replace("language_model.", "")).replace(r"\*", ".*")
            text = f"^(?:{name[3:]})" if name.startswith("re:") else rf"(^|\.){plain}(\.|$)"
            try:
                patterns.append(re.compile(text))
            except re.error as error:
                raise FuseplanError(f"{keys.place(key)} has {brief(name)}: {error.msg}") from None
    return lambda module: any(pattern.search(module) for pattern in patterns)


def _modules(family: str, at: int, sublayer: Sublayer) -> Sequence[str]:
    """What a checkpoint calls the sublayer's matrices."""
    attends = isinstance(sublayer, Attention | LatentAttention)
    if family == "gpt2":
        names = ("attn.c_attn", "attn.c_proj") if attends else ("mlp.c_fc", "mlp.c_proj")
        return [f"transformer.h.{at}.{name}" for name in names]
    if isinstance(sublayer, LatentAttention):
        queries = "q_a_proj q_b_proj" if sublayer.query_latent else "q_proj"
        ends = f"{queries} kv_a_proj_with_mqa kv_b_proj o_proj"
    elif family == "phi3":
        ends = "qkv_proj o_proj" if attends else "gate_up_proj down_proj"
    else:
        ends = "q_proj k_proj v_proj o_proj" if attends else "gate_proj up_proj down_proj"
    modules = ["self_attn" if attends else "mlp"]
    if isinstance(sublayer, Experts):
        modules = [f"mlp.experts.{x}" for x in (0, sublayer.experts - 1)]
        modules += ["mlp.shared_experts"] * bool(sublayer.shared_experts)
        if family == "mixtral":
            modules, ends = ["block_sparse_moe.experts.0"], "w1 w2 w3"
    return [f"model.layers.{at}.{module}.{end}" for module in modules for end in ends.split()]
