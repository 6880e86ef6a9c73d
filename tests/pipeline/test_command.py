import json

import pytest

from support import run_cli, save_json, two_matmuls

SHAPE = "--stages 4 --microbatches 8 --schedule"
PLAIN = f"{SHAPE} 1f1b --forward 1 --backward 2"


def pipeline(options, *paths):
    return run_cli("pipeline", *options.split(), *paths)


@pytest.mark.parametrize(
    ("options", "makespan"),
    [
        ("gpipe --forward 1 --backward 2", 33),
        ("1F1B --forward 1 --backward 1 --weight 1", 33),
        ("interleaved --forward 1 --backward 2", 28.5),
        ("interleaved --chunks 4 --forward 1,1,1,1 --backward 2", 26.25),
        ("zb-h1 --forward 1 --backward 1 --weight 1", 27),
        ("gpipe --forward 1 --backward 2 --transfer 0.5 --override B7@0=12", 46),
    ],
)
def test_makespans(options, makespan):
    assert pipeline(f"{SHAPE} {options} --json").json["makespan"] == makespan


def test_a_list_of_times_is_by_rank():
    report = pipeline(f"{SHAPE} interleaved --forward 1,2,3,4 --backward 0 --json").json
    assert [rank["compute_time"] for rank in report["ranks"]] == [8, 16, 24, 32]


def test_the_report_and_the_trials():
    options = f"{PLAIN} --trials 100 --relative-std 0.1 --seed 3"
    report = pipeline(f"{options} --json").json
    assert report == pipeline(f"{options} --json --threads 1").json
    assert report["monte_carlo"] != pipeline(f"{options} --json --seed 4").json["monte_carlo"]
    assert report["makespan"] == 33 < report["monte_carlo"]["makespan"]["mean"]
    assert report["monte_carlo"]["ranks"][3]["wait_time"]["count"] == 100
    op = next(op for op in report["ops"] if op["op"] == "F0@1")
    assert (op["wait"], op["waited_for"]) == (1, {"op": "F0@0", "reason": "activation"})
    text = pipeline(options).stdout
    assert "makespan 33.0, bubble 27.3%" in text
    assert "100 trials" in text
    assert "all trials are equal" in pipeline(f"{PLAIN} --trials 2").stderr


def test_the_trace_has_a_track_for_each_rank_and_a_colour_for_each_chunk(tmp_path):
    pipeline(f"{SHAPE} interleaved --forward 1 --backward 2 --trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = [event["args"]["name"] for event in events if event["name"] == "thread_name"]
    assert tracks == ["rank 0", "rank 1", "rank 2", "rank 3"]
    ops = [event for event in events if event["ph"] == "X"]
    assert (len(ops), max(op["ts"] + op["dur"] for op in ops)) == (128, 28.5)
    colours = {(op["args"]["chunk"], op["cname"]) for op in ops}
    assert len(colours) == len({colour for _, colour in colours}) == 2


def test_a_saved_plan_runs_the_same(tmp_path):
    saved = pipeline(f"{PLAIN} --json --save-plan", tmp_path / "plan.json").json
    loaded = pipeline("--forward 1 --backward 2 --json --plan", tmp_path / "plan.json").json
    assert loaded == saved | {"schedule": None}


def test_a_plan_without_backward_ops_takes_no_time_for_them(tmp_path):
    plan = save_json(tmp_path / "plan.json", {"ranks": [["F0"], ["F0"]]})
    assert pipeline("--forward 3 --json --plan", plan).json["makespan"] == 6
    run = pipeline("--forward 3 --backward 2 --plan", plan)
    assert (run.status, "--backward does not go with a plan" in run.stderr) == (2, True)


def test_a_problem_gives_the_times(tmp_path):
    problem = save_json(tmp_path / "problem.json", two_matmuls())
    options = "--stages 2 --microbatches 1 --schedule gpipe --iterations 100 --link-bandwidth 128"
    report = pipeline(f"{options} --backward-ratio 3 --json", problem).json
    assert [(s["ops"], s["transfer"]) for s in report["stages"]] == [([0], 128), ([1], 0)]
    forward = sum(stage["forward"] for stage in report["stages"])
    assert forward >= 2 * 4915.2
    assert report["makespan"] == pytest.approx(4 * forward + 2 * 128)
    assert "sent elements" in pipeline(options, problem).stdout

    for more, message in [
        ("--stages 3", "more stages than ops"),
        ("--forward 1", "--forward does not go with a PROBLEM"),
        ("--weight-share 2", "the limit is 1"),
        ("--trials 0", "trials is 0"),
    ]:
        run = pipeline(f"{options} {more}", problem)
        assert (run.status, message in run.stderr) == (2, True)
    save_json(problem, two_matmuls(fast_memory_capacity=1))
    assert pipeline(options, problem).status == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stages 4", "give --microbatches and --schedule"),
        (f"{SHAPE} 1f1b --forward 1", "--forward and --backward"),
        (f"{PLAIN} --stages 0", "is 0; it must be at least 1"),
        (f"{PLAIN} --microbatches -3", "microbatches is -3"),
        (f"{PLAIN} --microbatches 99999999999999999999999", "the limit is"),
        (f"{PLAIN} --chunks 2", "use interleaved"),
        (f"{PLAIN} --forward -1", "--forward is -1"),
        (f"{PLAIN} --forward nan", "--forward is NaN"),
        (f"{PLAIN} --forward 1,2", "one for each of the 4 ranks"),
        (f"{PLAIN} --trials -5 --relative-std 1", "trials is -5"),
        (f"{PLAIN} --trials 5 --relative-std -0.1", "relative_std is -0.1"),
        (f"{PLAIN} --relative-std 0.1", "--relative-std needs --trials"),
        (f"{PLAIN} --link-bandwidth 1", "needs a PROBLEM"),
        (f"{PLAIN} --seed 1", "--seed needs --trials or a PROBLEM"),
        (f"{PLAIN} --forward 1,000,2,000", "not 50,000"),
        (f"{PLAIN} --override F1@0=1 --override f1@0=2", "gives F1@0 two times"),
        (f"{PLAIN} --override F3", "is not like F3@2=5"),
        (f"{PLAIN} --override F9@0=1", "F9@0 is not in the plan"),
        (f"{PLAIN} --plan plan.json", "--stages does not go with --plan"),
        (f"{PLAIN} --trace no/such/trace.json", "does not exist"),
    ],
)
def test_bad_options(options, message):
    run = pipeline(options)
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr


@pytest.mark.parametrize("option", ["--trace", "--save-plan"])
def test_the_problem_is_never_overwritten(tmp_path, option):
    problem = tmp_path / "problem.json"
    problem.write_text("{}")
    run = pipeline(f"{SHAPE} gpipe", problem, option, problem)
    assert (run.status, problem.read_text()) == (2, "{}")
    assert f"{option} and PROBLEM are the same file" in run.stderr
