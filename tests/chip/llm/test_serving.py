"""The times of `fc.llm` follow from its mappings, by the manual's formulas."""

import copy
import csv
import pickle
from dataclasses import replace

import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.llm.configs import CHIP, FAMILIES, config, serve
from fuseplan import pipeline as pl
from support import run_cli, save_json


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_is_one_legal_mapping_of_the_whole_model(family):
    found = serve(config(family), batch=3, chips=1 + FAMILIES.index(family) % 2)
    for step in found.prefill, found.decode:
        cost = fc.evaluate(step.mapping)
        assert cost.latency_us == pytest.approx(step.chip_ms * 1e3)
        assert cost.macs == step.macs
    assert (found.decode.batch, found.decode.tokens, found.decode.past) == (3, 1, 20)
    assert found.decode.workload.caches


def test_a_short_search_does_not_repeat_a_norm_on_every_core():
    wide = config(hidden_size=7168, intermediate_size=1152, num_attention_heads=8, head_dim=8)
    found = serve(wide, "h100", prompt=1024, weight_bits=8, activation_bits=8, iterations=10_000)
    mlp = found.prefill.parts[2]
    assert mlp.cost.latency_us < 4 * fc.lower_bound(mlp.mapping.workload, "h100")


def test_one_stage_by_hand():
    found = serve(batch=4)
    prefill, decode = (fc.reference.evaluate(x.mapping) for x in (found.prefill, found.decode))
    assert found.ttft_ms == pytest.approx(prefill.latency_us / 1e3)
    assert found.decode_ms == pytest.approx(decode.latency_us / 1e3)
    assert found.tpot_ms == pytest.approx(found.decode_ms + 3 * found.ttft_ms / 8)
    request_ms = 4 * found.ttft_ms + 8 * found.decode_ms
    assert found.tokens_per_second == pytest.approx(4 * 9 / request_ms * 1e3)
    joules = (4 * prefill.energy_uj + 8 * decode.energy_uj) / 1e6
    assert found.joules_per_token == pytest.approx(joules / (4 * 9))
    assert serve(chip=replace(CHIP, energy_pj=None)).joules_per_token is None
    assert "layers.*.mlp" in str(fc.explain(found.decode.mapping))


def test_chips_that_share_a_layer_pay_to_join_their_results():
    alone, shared = serve(chips=[1, 2])
    # Five sums of 16 tokens, of which each chip sends a half twice, and half of the logits.
    sent = 5 * 16 * 64 * 2 + 100 * 2
    assert shared.prefill.link_ms * 1e3 == pytest.approx(6 * 0.5 + (5 * 2 + 1) * 2 + sent / 1e4)
    assert shared.ttft_ms == pytest.approx(shared.prefill.chip_ms + shared.prefill.link_ms)
    assert 2 * shared.prefill.macs == alone.prefill.macs
    assert 2 * shared.cache_bytes == alone.cache_bytes
    # Two key-value heads do not go round four chips.
    assert serve(chips=4).cache_bytes == shared.cache_bytes


def test_a_pipeline_by_hand():
    alone, found = serve(), serve(chips=2, stages=2)
    assert found.ttft_ms == pytest.approx(alone.ttft_ms + (2 + 16 * 64 * 2 / 1e4) / 1e3)
    assert found.decode_ms == pytest.approx(alone.decode_ms + (2 + 64 * 2 / 1e4) / 1e3)
    assert found.cache_bytes == alone.cache_bytes / 2
    # A second user fills the stage that the first has left.
    pair = serve(batch=2, chips=2, stages=2)
    assert pair.decode.batch == 1
    assert found.decode_ms <= pair.decode_ms * (1 + 1e-9) < 1.2 * found.decode_ms
    assert pair.decode_ms < pair.tpot_ms < pair.decode_ms + pair.ttft_ms / 8


def test_idle_chips_of_a_pipeline_leak():
    leaky = CHIP.with_technology("7nm")
    tight = replace(leaky, leakage_mw_per_mm2=0)
    for options in {}, {"chips": 2}, {"chips": 2, "stages": 2}:
        found, without = (serve(chip=x, batch=2, **options) for x in (leaky, tight))
        watts = found.chips * leaky.leakage_mw / 1e3
        assert found.joules_per_token == pytest.approx(
            without.joules_per_token + watts / found.tokens_per_second
        )


def test_stages_priced_by_the_chip_model():
    first, second = (part.mapping for part in serve().prefill.parts[1:3])
    times = [fc.evaluate(x).latency_us for x in (first, second)]
    durations = pl.chip_durations([[first], [second, second]], backward_ratio=0)
    timeline = pl.simulate(pl.generate("gpipe", 2, 1), durations)
    # The first's caches stay behind. The gradient crosses the link too.
    assert timeline.makespan == pytest.approx(times[0] + 2 * times[1] + 2 * (2 + 2048 / 1e4))
    with pytest.raises(fc.ChipError, match="need link_bytes_per_second"):
        pl.chip_durations([[first.with_chip("edge")], [second]])
    with pytest.raises(pl.PipelineError, match="each needs a mapping"):
        pl.chip_durations([[first], []])


def test_the_largest_batch_is_the_last_that_fits():
    chip = replace(CHIP, dram_capacity_bytes=serve(batch=5).memory_bytes)
    assert [(x.status, x.largest_batch) for x in serve(chip=chip, batch=[5, 6])] == [
        ("ok", 5),
        ("out_of_dram", 5),
    ]
    message = (
        r"a batch of 6 does not fit 1 chip: .*KiB of weights.*the largest batch that fits is 5"
    )
    with pytest.raises(fc.NoMappingError, match=message):
        serve(chip=chip, batch=6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 0}, "batch is 0"),
        ({"batch": []}, "batch is empty"),
        ({"prompt": 2.5}, "prompt is"),
        ({"chips": 3}, "3 chips in a stage cannot evenly share 4 heads.*these can: 1, 2, 4"),
        ({"chips": 3, "stages": 2}, "cannot form 2 equal stages"),
        ({"chips": 4, "stages": 4}, "the model has 2 layers"),
        ({"chips": 2, "chip": "edge"}, "need link_bytes_per_second"),
        ({"cache_bits": 0}, "cache_bits is 0"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(fp.FuseplanError, match=message):
        serve(**options)


def test_a_table_pickles_and_plots():
    table = serve(batch=[1, 8], chips=[1, 2])
    assert [(x.chips, x.batch) for x in table] == [(1, 1), (1, 8), (2, 1), (2, 8)]
    assert table[3] == serve(batch=8, chips=2)
    twin = pickle.loads(pickle.dumps(table))
    assert twin == copy.deepcopy(table) == table
    assert twin[0].decode.mapping == table[0].decode.mapping
    assert all(
        len(repr(x)) < 100 for x in (table, table[0], table[0].decode, *table[0].decode.parts)
    )
    speeds, rates = table.plot().axes[0].lines[1].get_data()
    assert list(speeds) == [1e3 / x.tpot_ms for x in table[2:]]
    assert list(rates) == [x.tokens_per_second / 2 for x in table[2:]]


def test_the_command(tmp_path):
    CHIP.save(chip := tmp_path / "chip.json")
    command = ["llm", save_json(tmp_path / "config.json", config("mixtral")), "--chip", chip]
    command += ["--prompt", 16, "--generate", 9, "--iterations", 200]
    files = ["--csv", tmp_path / "t.csv", "--plot", tmp_path / "p.svg"]
    run = run_cli(*command, "--batch", "1,4", *files, "--json")
    assert run.json == serve(config("mixtral"), batch=[1, 4]).to_json()
    rows = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert [float(x["tpot_ms"]) for x in rows] == [x["tpot_ms"] for x in run.json["points"]]

    run = run_cli(*command, *files, "--decode", tmp_path / "decode.json")
    assert (run.status, "routing taken to be uniform" in run.stdout) == (0, True)
    assert run_cli("explain", tmp_path / "decode.json").status == 0
    assert run_cli(*command, "--batch", "1,2", "--prefill", tmp_path / "a.json").status == 2
    run = run_cli(*command, "--batch", "1e7", "--json")
    assert (run.status, run.json["points"][0]["tpot_ms"]) == (1, None)
    assert "the largest batch that fits is" in run.stderr
