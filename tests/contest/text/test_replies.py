"""Replies as models write them are read rightly, or refused with the cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuseplan as fp
from fuseplan.text import Command, format_action, parse_action
from fuseplan.text._replies import LONGEST_REPLY

LINE = "SCHEDULE ops=[0,1] config=[128,64,1] retain=[2]"
FULL = Command((0, 1), fp.Config(128, 64, 1), (2,))


@pytest.mark.parametrize(
    "reply",
    [
        LINE,
        f"  {LINE.lower()}.\r\n",
        f"\ufeff{LINE.upper()}",
        LINE.replace(" ", "\xa0"),
        LINE.replace(" ", "\t"),
        LINE.replace(" ", "\n  "),
        LINE.replace(" ", "\r"),
        LINE.replace(",", "\uff0c"),
        "SCHEDULE ops = [ 0 , 1 , ] , config = [128, 64, 1,] ; retain = [ 2 ]",
        "SCHEDULE retain=[2] config=[128,64,1] ops=[0,1]",
        "SCHEDULE ops=[Op0, op 1] config=[128x64x1] retain=[T2]",
        "SCHEDULE ops=['op_0', \"#1\"] config=(128, 64, 1.0) retain={tensor 2}",
        "SCHEDULE ops=0,1 config=128\xd764\xd71 retain=T2",
        "SCHEDULE ops=[0 1] config=128*64*1 retain=2.",
        "SCHEDULE ops=[0-1] config=[h=64, w=128, k=1] retain=[2] order=none",
        "Schedule: ops [0 and 1] with config [128,64,1] and retain [2]",
        "SCHEDULE [0,1] config=[128,64,1] retain=[2]",
        "schedule(ops=[0, 1], config=[128, 64, 1], retain=[2])",
        "SCHEDULE\n- ops: [0, 1]\n- config: [128, 64, 1]\n- retain: 2",
        "**SCHEDULE** `ops=[0,1]` **config**=[128,64,1] retain=\\[2\\]",
        "$\\boxed{\\text{SCHEDULE ops}=[0,1]\\ config=[128,64,1]\\ retain=[2]}$",
        "ops=[0,1] config=[128,64,1] retain=[2]",
        '{"action": "SCHEDULE", "ops": [0, 1], "config": [128, 64, 1], "retain": [2]}',
        '```json\n{\n  "ops": [\n    0,\n    1\n  ],\n  "config": {"w": 128, "h": 64, "k": 1},\n'
        '  "tensors_to_retain": [2],\n  "why": "it fits"\n}\n```',
        f'{{"command": "{LINE}"}}',
        f"I will schedule ops 0 and 1 together (ready ops: [0, 3]).\n```text\n{LINE}\n```\nOK?",
        f"My action is `{LINE}`, because retaining T2 saves a load.",
        f"{LINE}  # or retain 3, with k=32",
        f"{LINE}\nOrder: op 0 runs first.\nThat leaves ops=[2,3] for later.",
        f"{LINE}\n\nWhy:\n- ops=[0,1] fuses the pair\n- config=[128,64,1] fits\n- order=none",
        f"{LINE}\nTo repeat: SCHEDULE ops=[1,0] config=[128,64,1] retain=[2]",
        f"The format is SCHEDULE ops=[ids] config=[w,h,k], so:\nAction: {LINE}",
        f"I could SCHEDULE ops=[0] alone, but fusing is better.\n\n1. {LINE}",
        f"config=[1,1,1] would be slow.\n{LINE}",
        f"<think>\nSCHEDULE ops=[0]\nNo.\n</think>\n{LINE}",
        f"SCHEDULE ops=[0]\nNo.</think>{LINE}",
        f"SCHEDULE ops=[0]\nSCHEDULE ops=[1]\n**Final answer:**\n```\n{LINE}\n```",
        f"SCHEDULE ops=[0]\n<answer>{LINE}</answer>",
    ],
)
def test_spellings_of_one_action(reply):
    assert parse_action(reply) == FULL


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("", {}),
        ("\nRetain T2 next time, if it fits.", {}),
        ("config=auto retain=none order=[]", {}),
        ("config=[] retain=[] traversal=null", {}),
        ("order=Row-Snake", {"traversal_order": "row_snake"}),
        ("order=column snake", {"traversal_order": "column_snake"}),
        ("traversal='row\\_snake'", {"traversal_order": "row_snake"}),
        ("config=[1,2,3] traversal=[1,0]", {"config": (1, 2, 3), "traversal_order": (1, 0)}),
        ("config=[0,-2,3] retain=[-1]", {"config": (0, -2, 3), "tensors_to_retain": (-1,)}),
    ],
)
def test_optional_fields(fields, expected):
    assert parse_action(f"SCHEDULE ops=[3] {fields}") == Command((3,), **expected)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("", "no action"),
        ("I would schedule the ready ops next.", "no action"),
        ("ops left: 0,1\nready ops: [0, 1]", "no action"),
        ("SCHEDULE config=[1,1,1]", "no action"),
        ("SCHEDULE ops=[0]\nSCHEDULE ops=[1]", "more than one action"),
        ("SCHEDULE ops=[0] SCHEDULE ops=[1]", "more than one action"),
        ("SCHEDULE ops=[0]\nops=[1]", "more than one action"),
        ("SCHEDULE ops=[0]\nWait, SCHEDULE ops=[0,1] is better.", "more than one action"),
        ("Final answer: SCHEDULE ops=[0]\nNo: SCHEDULE ops=[1]", "more than one action"),
        ("First SCHEDULE ops=[0].\nThen: SCHEDULE ops=[1]", "more than one action"),
        ('{"retain": [2], "why": "it fits", "ops": [0]}', "apart from"),
        ("Either SCHEDULE ops=[0] or SCHEDULE ops=[0] retain=[1].", "action"),
        ("<think>SCHEDULE ops=[0]", "inside its reasoning"),
        ("SCHEDULE ops=[0,1", "not by a closed list"),
        ("SCHEDULE ops=[0] retain=[2", "not by a closed list"),
        ("SCHEDULE ops=[0] config= retain=[2]", "not by a closed list"),
        ("SCHEDULE ops=[[0,1],[2]]", "not by a closed list"),
        ("SCHEDULE ops=[0] ops=[1]", "given twice"),
        ("SCHEDULE ops=[0] retain=[1]\nretain=[2]", "apart from"),
        ("SCHEDULE ops=[0,1],[2]", "left over"),
        ("SCHEDULE ops=0 and 1", "left over"),
        ("SCHEDULE ops=0 1", "left over"),
        ("SCHEDULE ops=0,1,...,5", "left over"),
        ("SCHEDULE ops=[T2]", "list each op"),
        ("SCHEDULE ops=[0] retain=[Op0]", "list each tensor"),
        ("SCHEDULE ops=[0..5]", "list each op"),
        ("SCHEDULE ops=[0,1,...,5]", "list each op"),
        ("SCHEDULE ops=[5-3]", "list each op"),
        ("SCHEDULE ops=[0-99999999999]", "list each op"),
        ("SCHEDULE ops=[1.5]", "list each op"),
        ("SCHEDULE ops=all", "list each op"),
        (f"SCHEDULE ops=[{'9' * 5000}]", "list each op"),
        ("SCHEDULE ops=[0] config=[128,128]", "three whole numbers"),
        ("SCHEDULE ops=[0] config=[1,024,128]", "three whole numbers"),
        ("SCHEDULE ops=[0] config=[128,128,K]", "three whole numbers"),
        ("SCHEDULE ops=[0] config=[h=1,2,3]", "three whole numbers"),
        ("SCHEDULE ops=[0] order=snake", "row_snake or column_snake"),
        ("SCHEDULE ops=[0] order=[1,0]", "needs a config"),
        ("SCHEDULE ops=[0] keep=[2]", "not a field"),
        ("SCHEDULE ops=[0]\nretian=[2]", "not a field"),
        ('{"ops": [0],\n "keep": [2]}', "not a field"),
        ('{"ops": [0], "why": "it fits", "retain": [2]}', "retain seems to follow"),
        ("SCHEDULE ops=[0], retaining T2", "retain seems to follow"),
        ("SCHEDULE ops=[0] using config 64x64x1", "config seems to follow"),
        ("SCHEDULE ops=[0] (64x64x1)", "config seems to follow"),
        ("SCHEDULE ops=[0] (64, 64, 1)", "config seems to follow"),
        ("SCHEDULE ops=[0]\nretain T2", "retain seems to follow"),
        ("SCHEDULE ops=[0]\n- config 64x64x1\nDone.", "config seems to follow"),
        ("SCHEDULE ops=[0]\nAlso:\nretain=[2]", "apart from"),
        ("retain=[2] SCHEDULE ops=[0]", "apart from"),
    ],
    ids=lambda value: value[:50],
)
def test_what_is_unclear_is_refused(reply, cause):
    with pytest.raises(fp.ScheduleError, match=cause) as refusal:
        parse_action(reply)
    assert refusal.value.code == "malformed"
    assert len(refusal.value.detail) < 250


IDS = st.lists(st.integers(-3, 10**6), max_size=5)


@given(IDS, st.tuples(*[st.integers(-1, 2**40)] * 3), IDS, st.sampled_from(fp.Traversal) | IDS)
def test_a_written_action_reads_back(ops, config, retain, order):
    action = fp.Action(ops, config, retain, order)
    assert parse_action(format_action(action)) == Command(ops, config, retain, order)


PIECES = [
    *LINE.split(),
    *"[](){},=:-*x#\"' \n\0\ud800",
    "ops",
    "order",
    "<think>",
    "T",
    "7",
    "\u0663",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=20).map("".join))
def test_any_text_is_read_or_refused(text):
    try:
        command = parse_action(text)
    except fp.ScheduleError as error:
        assert str(error).isprintable()  # noqa: PT017
    else:
        assert parse_action(format_action(command)) == command


@pytest.mark.parametrize(
    "piece",
    ["[", "ops=[", "ops=(", "ops='", "schedule [", "retain=( ", " ", "0,", "0-999,", "<think>"],
)
def test_a_long_repeat_is_refused(piece):
    """Were a pattern quadratic, this would not end."""
    with pytest.raises(fp.ScheduleError):
        parse_action(f"SCHEDULE ops=[{piece * (300_000 // len(piece))}?")


def test_limits():
    assert parse_action("Thinking. " * 50_000 + LINE) == FULL
    with pytest.raises(fp.ScheduleError, match="too long"):
        parse_action(LINE.ljust(LONGEST_REPLY + 1))
    with pytest.raises(fp.ScheduleError, match="over 1,024"):
        parse_action(f"{LINE}\n" * 1025)
    with pytest.raises(TypeError, match="not bytes"):
        parse_action(LINE.encode())
