"""A config means what its family's own code makes of it."""

import csv
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.llm.configs import CHIP, config, serve
from support import save_json, shared

KEYS = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads"
# Three matrices in the MLP and four in attention, in each of two layers.
MATRICES = 2 * (3 * 64 * 96 + 2 * 64 * 64 + 2 * 64 * 32)


def counted(given, **options):
    """On a chip that it cannot fit, so that nothing is mapped."""
    return serve(given, replace(CHIP, dram_capacity_bytes=1), batch=[1], **options)[0]


@pytest.mark.parametrize(
    ("family", "sizes", "words", "others", "parameters"),
    [
        ("mistral", (32, 4096, 14336, 32, 8), 32_000, {}, 7_241_732_096),
        ("qwen2", (28, 3584, 18944, 28, 4), 152_064, {}, 7_615_616_512),
        ("gemma", (18, 2048, 16384, 8, 1), 256_000, {}, 2_506_172_416),
        ("gemma2", (26, 2304, 9216, 8, 4), 256_000, {}, 2_614_341_888),
        ("gemma3_text", (26, 1152, 6912, 4, 1), 262_144, {}, 999_885_952),
        ("phi3", (32, 3072, 8192, 32, 32), 32_064, {}, 3_821_079_552),
        ("gpt2", (12, 768, None, 12, None), 50_257, {"n_positions": 1024}, 124_439_808),
        ("llama", (30, 576, 1536, 9, 3), 49_152, {"tie_word_embeddings": True}, 134_515_008),
    ],
)
def test_published_models_have_their_parameters(family, sizes, words, others, parameters):
    given = dict(zip(KEYS.split(), sizes, strict=True), model_type=family, vocab_size=words)
    assert counted(given | others).parameters == parameters


def test_the_shared_configs_have_their_parameters_and_caches():
    with shared("llm", "expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) >= 6
    for row in rows:
        found = counted(shared("llm", row["config"]))
        assert found.parameters == int(row["parameters"])
        assert row["cache_bytes_per_token"] in ("", str(found.cache_bytes_per_token))


def test_macs_are_those_of_the_onnx_exports():
    smol = dict(zip(KEYS.split(), (30, 576, 1536, 9, 3), strict=True), vocab_size=49_152)
    configs = {"smollm2-135m": config(**smol), "llama-8b": fp.examples.llama()}
    with shared("models", "targets.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["model"] in configs]
    assert len(rows) == 5
    for row in rows:
        dims = {k: int(x) for k, x in (word.split("=") for word in row["dims"].split())}
        asked = {"batch": dims["batch"], "prompt": dims["past"] or dims["seq"], "generate": 1}
        found = serve(configs[row["model"]], "server", iterations=0, **asked)
        assert (found.decode if dims["past"] else found.prefill).macs == int(row["macs"])


def test_a_window_bounds_its_layers_cache():
    row = 2 * 2 * 8 * 2
    assert counted(config("gemma", head_dim=8)).cache_bytes == row * 2 * 25
    assert counted(config("gemma2")).cache_bytes == row * (8 + 25)
    kinds = ["sliding_attention"] * 2
    assert counted(config("gemma2", layer_types=kinds)).cache_bytes == row * 2 * 8
    assert counted(config("qwen3", sliding_window=8)).cache_bytes == row * 2 * 25


@pytest.mark.parametrize(
    ("quantization", "bits"),
    [
        ({"quant_method": "awq", "group_size": 16}, 4 + 20 / 16),
        ({"quant_method": "gptq", "bits": 3, "group_size": 16}, 3 + 19 / 16),
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, 8),
        ({"quant_method": "fp8", "ignored_layers": ["model.layers.1"]}, 12),
        ({"quant_method": "fp8", "ignored_layers": ["re:.*"]}, 16),
        ({"quant_method": "fp8", "ignore": ["language_model.model.layers.1"]}, 12),
        ({"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["model.layers.1*"]}, 12),
        ({"quant_algo": "W4A16_AWQ", "group_size": 16, "pre_quant_scale": True}, 5),
        ({"quant_algo": "NVFP4", "quant_library": "modelopt"}, 4.5),
        ({"quant_algo": None, "kv_cache_quant_algo": "FP8"}, 16),
        (
            {"quant_method": "modelopt", "quant_algo": "NVFP4", "producer": {"name": "modelopt"}}
            | {"config_groups": {"a": {"weights": {"num_bits": 4, "group_size": 8}}}},
            5,
        ),
        ({"load_in_8bit": True, "llm_int8_threshold": 6.0}, 8),
        (
            {"quant_method": "gptq", "bits": 4, "group_size": 16, "enable_quanted_input": True}
            | {"modules_in_block_to_quantize": [[f"self_attn.{x}_proj" for x in "qkvo"]]},
            0.4 * (4 + 20 / 16) + 0.6 * 16,
        ),
        (
            {
                "quant_method": "compressed-tensors",
                "ignore": ["lm_head"],
                "config_groups": {"a": {"weights": {"num_bits": 4, "group_size": 16}}},
            },
            5,
        ),
    ],
)
def test_a_configs_own_quantisation(quantization, bits):
    saved = (
        counted(config()).weight_bytes
        - counted(config(quantization_config=quantization)).weight_bytes
    )
    assert saved == pytest.approx(MATRICES * (16 - bits) / 8)


def _compressed(inputs, **others):
    group = {"targets": ["Linear"], "weights": {"num_bits": 8}, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"a": group}} | others


@pytest.mark.parametrize(
    ("quantization", "widths", "is_dynamic"),
    [
        ({"quant_method": "fp8"}, {}, True),
        ({"quant_method": "fp8"}, {"weight_bits": 16}, False),
        ({"quant_method": "fp8", "activation_scheme": "static"}, {"activation_bits": 8}, False),
        (_compressed({"num_bits": 8, "dynamic": True}), {}, True),
        (_compressed({"num_bits": 8, "dynamic": False}), {}, False),
        (None, {"weight_bits": 8, "activation_bits": 8}, True),
    ],
)
def test_activations_find_their_scales_unless_those_are_static(quantization, widths, is_dynamic):
    found = serve(config(quantization_config=quantization), iterations=0, **widths)
    ops = found.decode.parts[2].mapping.workload.ops
    assert sum(op.reduction == "max" for op in ops) == 2 * is_dynamic


def test_keys_that_real_configs_have():
    sparsity = {"format": "dense", "global_sparsity": 1.2, "sparsity_structure": "unstructured"}
    older = config(compression_config=_compressed(None, sparsity_config=sparsity))
    assert counted(older) == counted(config(quantization_config=_compressed(None)))
    free = {"use_qk_norm": True, "no_repeat_ngram_size": 3, "use_flash_attn": True}
    assert counted(config("qwen3_moe", **free)) == counted(config("qwen3_moe"))


def test_widths_replace_the_configs():
    floats, packed = counted(config()), config(quantization_config={"quant_method": "awq"})
    assert counted(packed, weight_bits=16).weight_bytes == floats.weight_bytes
    assert counted(packed).parameters == floats.parameters
    assert counted(config(), activation_bits=8).cache_bytes_per_token == 128
    assert counted(config(), activation_bits=8, cache_bits=4).cache_bytes_per_token == 64


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "no 'model_type'"),
        ({"model_type": "mamba"}, "'mamba'; the known families are deepseek_v3, "),
        (config(architectures=["LlamaForSequenceClassification"]), "does not generate text"),
        (config(num_local_experts=8), "'num_local_experts' is not understood for llama"),
        (config(sliding_window=8), "'sliding_window' is not understood"),
        (config(hidden_act="mish"), "hidden_act is .*'mish'"),
        (config(hidden_size="64"), "hidden_size is"),
        (config(vocab_size=0), "vocab_size is 0"),
        (config(num_hidden_layers=10**9), "num_hidden_layers is .* the limit is 1,024"),
        (config(num_key_value_heads=3), "must divide the 4 heads"),
        ({"model_type": "llama"}, "hidden_size"),
        (config("mixtral", num_experts_per_tok=5), "num_experts_per_tok is 5"),
        (config("gemma2", layer_types=["linear_attention"] * 2), r"layer_types\[0\]"),
        (config("gpt2", n_embd=32), "same setting, but they differ"),
        (config(quantization_config={"quant_algo": "MIXED_PRECISION"}), "quant_algo is .*'MIXED"),
        (config(quantization_config={"kv_cache_quant_algo": "NVFP4"}), "cache_quant_algo is"),
        (config(quantization_config={"quant_method": "aqlm"}), "quant_method is .*'aqlm'"),
        (
            config(quantization_config={"quant_method": "fp8", "ignore": ["q_proj"]}),
            "leaves out model.layers.0.self_attn.q_proj",
        ),
        (config("qwen3", use_qk_norm=False), "use_qk_norm is .*only True"),
        (
            config(quantization_config={"quant_method": "gptq", "bits": 4, "dynamic": {"-:x": {}}}),
            "'quantization_config.dynamic' is not understood",
        ),
        (
            config(quantization_config=_compressed(None, sparsity_config={"format": "sparse-24"})),
            "sparsity_config.format",
        ),
        (7, "must be a path, a dict or a name"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(given, message):
    with pytest.raises(fp.FuseplanError, match=message):
        serve(given)


def test_a_key_that_says_nothing_of_the_model_is_only_a_warning():
    with pytest.warns(fp.FuseplanWarning, match="'trained_by' is not understood"):
        assert counted(config(trained_by="us")) == counted(config())


def test_a_file_a_folder_and_a_name_on_the_hub(tmp_path, monkeypatch):
    path, asked = save_json(tmp_path / "config.json", config()), []
    cause = OSError()
    cause.response = SimpleNamespace(status_code=404)

    def download(name, file):
        asked.append((name, file))
        if name != "us/model":
            raise OSError("404\nnot found")
        if file != path.name:
            raise OSError(file) from cause
        return str(path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert counted(path) == counted(str(tmp_path)) == counted("us/model") == counted(config())
    with pytest.raises(fp.FuseplanError, match=r"us/other is no file, .* 404 not found"):
        counted("us/other")
    with pytest.raises(FileNotFoundError):
        counted("models/missing.json")
    assert asked == [
        ("us/model", "config.json"),
        ("us/model", "hf_quant_config.json"),
        ("us/other", "config.json"),
    ]
    cause.response.status_code = 503
    with pytest.raises(fp.FuseplanError, match="did not say whether us/model has an hf_quant"):
        counted("us/model")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: object())
    assert counted("us/model") == counted(path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(fp.MissingExtraError, match=r"\.\[hub\]"):
        counted("us/model")
    path.write_text(json.dumps(config(hidden_size=-1)))
    with pytest.raises(fp.FuseplanError, match=r"config\.json: hidden_size"):
        fc.llm(path, CHIP)


def test_the_model_optimizers_file_beside_a_config(tmp_path, monkeypatch):
    settings = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    files = {
        "config.json": config(quantization_config={"quant_method": "modelopt_fp4"}),
        "hf_quant_config.json": {"producer": {"name": "modelopt"}, "quantization": settings},
    }
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda _, name: save_json(tmp_path / name, files[name])
    )
    own, plain = counted("us/model"), counted(config())
    assert own == counted(tmp_path) == counted(tmp_path / "config.json")
    assert plain.weight_bytes - own.weight_bytes == MATRICES
    same = {"quant_method": "fp8", "kv_cache_scheme": {"num_bits": 8}}
    assert own == counted(config(quantization_config=same))
    assert counted(save_json(tmp_path / "other.json", config())) == plain
    save_json(tmp_path / "hf_quant_config.json", {"quantization": {"quant_algo": "FP6"}})
    with pytest.raises(fp.FuseplanError, match=r"quant_config.json: quantization.quant_algo is"):
        counted(tmp_path)
