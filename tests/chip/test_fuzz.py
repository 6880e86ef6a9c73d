"""Damaged einsums and files are refused with our own error, or else work like any other."""

import copy
import json
import math
import random
import re

import pytest
from hypothesis import settings

import fuseplan.chip as fc
from chip.checks import assert_saves, example, verdict

pytestmark = pytest.mark.invariants

EINSUMS = [
    "Y[m,n] += A[m,k] * B[k,n]",
    "Y[2*m+k-1] += A[m,k] * v[k]",
    "Y[m] = max((A[m,2*k-1] | -inf) + 'a b'[()])",
    "Y[m,k] = softmax(where(k <= index(m+1), C[m,k] * 0.5e-1, -inf), k)",
    "Y[m,n] = B[floor(v[m]) % 3, n]",
    "Y[m,k] = (E[m,k] | A[m,k-2] | 1) ** 2 / clip(-v[k], nan, 6) - opaque(3, m)",
    "Y[()] = sum(gelu(v[k]))",
]
TOKEN = re.compile(r"'[^']*'|\w+|\*\*|[+<]=|\S")
TOKENS = sorted({token for einsum in EINSUMS for token in TOKEN.findall(einsum)})
TOKENS += [*"#\\\n\t\0;:.\"'{}@~é\ud800", "lambda", "None", "True", "1j", "1e999", "9" * 400, "0"]
TOKENS += [
    "9" * 5000,
    str(2**40),
    str(2**48),
    "lookup",
    "if",
    "not",
    "f'{m}'",
    "b''",
    "...",
    "-0.0",
]
VALUES = [None, True, 0, 1, 2, -1, 1.5, 3.0, 2**40, 2**48, 2**64, 10**400, 1e308, 5e-324, math.inf]
VALUES += [
    math.nan,
    "",
    "X",
    "m",
    "2MiB",
    "edge",
    "\ud800",
    "\0",
    [],
    {},
    [[]],
    [0],
    ["Q"],
    {"g": 1},
]


def rounds(count):
    return map(random.Random, range(count * settings().max_examples))


def test_the_einsum_parser():
    accepted = 0
    for rng in rounds(40):
        tokens = TOKEN.findall(rng.choice(EINSUMS))
        for _ in range(rng.randint(0, 3)):
            at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
            new = rng.choice([[rng.choice(TOKENS)], [], tokens[other : other + rng.randint(1, 6)]])
            tokens[at : at + rng.randint(0, 1)] = new
        builder = fc.WorkloadBuilder()
        for name, shape in {"A": (3, 3), "B": (3, 5), "v": (3,), "a b": (), "E": (3, 0)}.items():
            builder.input(name, shape)
        builder.concat("C", ["E", "A", "A"], 1)
        try:
            builder.op(" ".join(tokens), rng.choice([None, {"k": 3}, {"m": 3, "k": 4}]))
        except fc.WorkloadError as error:
            assert len(str(error)) < 400  # noqa: PT017
            continue
        accepted += 1
        assert_saves(builder.build())
    assert accepted > 500


def damaged(rng, data):
    data = copy.deepcopy(data)
    for _ in range(rng.choice([1, 1, 2])):
        places, pending = [], [data]
        while pending:
            holder = pending.pop()
            for key in holder if isinstance(holder, dict) else range(len(holder)):
                places.append((holder, key))
                pending += [holder[key]] * isinstance(holder[key], dict | list)
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        match rng.randrange(5):
            case 0:
                del holder[key]
            case 1:
                holder[key] = copy.deepcopy(other[other_key])
            case 2 if isinstance(holder, dict) and isinstance(other, dict):
                holder[other_key] = copy.deepcopy(other[other_key])
            case _:
                holder[key] = copy.deepcopy(rng.choice(VALUES))
    return data


@pytest.mark.parametrize(
    ("part", "error"),
    [("chip", fc.ChipError), ("workload", fc.WorkloadError), ("kernels", fc.MappingError)],
)
def test_the_loaders(part, error, tmp_path):
    mapping, accepted = example("decode_step"), 0
    whole, path = mapping.to_json(), tmp_path / "damaged.json"
    kind = {"chip": fc.Chip, "workload": fc.Workload, "kernels": fc.Mapping}[part]
    for rng in rounds(5):
        data = whole | damaged(rng, {part: whole[part], "version": rng.choice([1, 2])})
        source = data if kind is fc.Mapping else data[part]
        if rng.random() < 0.3 or not isinstance(source, dict):
            path.write_text(json.dumps(source), encoding="utf-8")
            source = path
        try:
            loaded = kind.load(source)
        except error as fault:
            assert len(str(fault)) < 2000  # noqa: PT017
            continue
        accepted += 1
        assert kind.load(json.loads(json.dumps(loaded.to_json(), allow_nan=False))) == loaded
        cost = verdict(lambda data: fc.evaluate(fc.Mapping.load(data)), data)
        assert not isinstance(cost, fc.Cost) or 0 < cost.latency_us < math.inf
    assert accepted > 20
