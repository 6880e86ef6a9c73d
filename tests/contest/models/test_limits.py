"""Past a limit, input is refused quickly; below it, nothing overflows or recurses."""

import copy
import json
import random
import sys

import pytest

import fuseplan as fp
from fuseplan._core.json_text import decoded, parse_json
from support import ROOT, fused_schedule, run_python, two_matmuls

CAPPED = """
import itertools, resource, sys
import numpy as np, fuseplan as fp
from support import fused_schedule, two_matmuls

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 300 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

def refused(message, work):
    try:
        work()
    except fp.FuseplanError as error:
        assert message in str(error), error
    else:
        sys.exit(f"accepted, where {message!r} was expected")

def load(text, size=None):
    with open(sys.argv[1], "w") as file:
        file.write(text)
        file.truncate(size)
    fp.Graph.from_json_file(sys.argv[1])

refused("limit is 512 MiB", lambda: load("{}", 2**29 + 1))
refused("nested too deeply", lambda: load("[" * 3_000_000))
refused("nested too deeply", lambda: load('["]",' * 500_000))
refused("cut short", lambda: load('["' + '\\\\"' * 300_000))
refused("cut short", lambda: load("[" + "/* " * 300_000))
refused("cut short", lambda: load("[1," + " " * 1_000_000))

problem = lambda **changes: fp.Graph.from_json(two_matmuls(**changes))
refused("limit is 67,108,864", lambda: problem(widths=[2**26 + 1] * 5))
refused("too long", lambda: problem(widths=range(10**30)))
refused("too long", lambda: problem(inputs=np.broadcast_to(0, (10**9, 2))))
refused("limit is 16,777,216", lambda: fp.Action([0], (1, 1, 1), (), range(2**24 + 1)))
refused("limit is 16,777,216", lambda: fp.Action([0], (1, 1, 1), (), itertools.repeat(0)))

huge = problem(widths=[2**26] * 5, heights=[2**26] * 5)
def schedule(order):
    return fp.Schedule(fp.Action([op], (1, 1, 1), (), order) for op in (0, 1))
refused("limit is 16,777,216", lambda: schedule("row_snake").to_json(huge))
refused("bad_traversal", lambda: fp.evaluate(huge, schedule([0, 1])))
assert schedule(None).to_json(huge)["traversal_orders"] == [None, None]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_past_a_limit_under_a_cap_on_memory_and_time(tmp_path):
    run = run_python("-c", CAPPED, tmp_path / "problem.json", cwd=ROOT / "tests")
    assert run.status == 0, run.stderr


def test_the_largest_extents_do_not_overflow():
    side = 2**26
    data = two_matmuls(widths=[side] * 5, heights=[side] * 5, base_costs=[0, 0])
    report = fp.Graph.from_json(data).subgraph([0]).evaluate((1, 1, 1))
    assert report == fp.SubgraphReport(pytest.approx((2 * side**3 + side**2) / 10), 3)


def test_numbers_past_64_bits_break_the_rules_that_they_should():
    graph = fp.Graph.from_json(two_matmuls(op_types=["Pointwise"] * 2, fast_memory_capacity=2**62))
    assert graph.subgraph([0]).evaluate((8, 8, 10**30)) == graph.subgraph([0]).evaluate((8, 8, 1))
    with pytest.raises(fp.ScheduleError, match="bad_granularity"):
        graph.subgraph([0]).evaluate((8, 8, -(10**30)))


@pytest.mark.parametrize("shape", ["chain", "fan"])
def test_a_deep_chain_and_a_tensor_with_many_consumers(shape):
    ops = 100_000
    data = two_matmuls(
        widths=[2] * (ops + 1),
        heights=[2] * (ops + 1),
        inputs=[[op + 1 if shape == "chain" else ops] for op in range(ops)],
        outputs=[[op] for op in range(ops)],
        base_costs=[1] * ops,
        op_types=["Pointwise"] * ops,
        fast_memory_capacity=10**6,
    )
    graph = fp.Graph.from_json(data)
    assert graph.topological_order[0] == (ops - 1 if shape == "chain" else 0)
    report = fp.evaluate(graph, [fp.Action(range(ops), (2, 2, 1))])
    assert report.total_latency == pytest.approx(ops)


ODD_VALUES = [None, True, -1, 0, 1, 3, 4, 127, 0.5, 1e308, 2**32, 2**64, "", "MatMul", [], [[]], {}]


def mutated(data, dice):
    data = copy.deepcopy(data)
    holder, key = data, dice.choice(list(data))
    while isinstance(holder[key], list) and holder[key] and dice.random() < 0.85:
        holder, key = holder[key], dice.randrange(len(holder[key]))
    if dice.random() < 0.1:
        del holder[key]
    else:
        holder[key] = dice.choice(ODD_VALUES)
    return data


def garbled(data, dice):
    text = bytearray(json.dumps(data).encode(dice.choice(["utf-8", "utf-8", "utf-16"])))
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(text))
        text[at : at + dice.randrange(3)] = dice.choices(b'[]{}",:/*\\\n-.e019 \x00\xff', k=1)
    return parse_json(decoded(bytes(text)))


@pytest.mark.filterwarnings("ignore::fuseplan.FuseplanWarning")
@pytest.mark.parametrize("damage", [mutated, garbled])
def test_fuzzed_files_give_a_result_or_one_of_our_errors(damage):
    dice = random.Random(0)
    outcomes = set()
    for _ in range(3000):
        files = [two_matmuls(), fused_schedule(traversal_orders=[[0]])]
        which = dice.randrange(2)
        try:
            files[which] = damage(files[which], dice)
            outcome = fp.evaluate(fp.Graph.from_json(files[0]), fp.Schedule.from_json(files[1]))
        except fp.FuseplanError as error:
            outcome = error
        outcomes.add(type(outcome))
    assert outcomes >= {fp.Report, fp.ProblemError, fp.ScheduleError}
