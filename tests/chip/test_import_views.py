"""Views become indices, and a copy only where no index will do."""

import math

import numpy as np
import pytest

from chip.importing import Net, einsums


def test_a_split_and_a_merge_of_heads_are_indices():
    m = Net()
    heads = m.Transpose(m.Reshape(m.input("x", 5, 12), [5, 3, 4]), perm=[1, 0, 2])
    mixed = m.MatMul(heads, m.weight(3, 4, 4, name="a"))
    y = m.MatMul(m.Reshape(m.Transpose(mixed, perm=[1, 0, 2]), [5, 12]), m.weight(12, 7, name="b"))
    first, second = (line.partition("+= ")[2] for line in einsums(m.check(y)))
    assert first == "x[m, 4*b+k] * a[b, k, n]"
    assert second.endswith("[b, m, k] * b[4*b+k, n]")


@pytest.mark.parametrize(
    ("view", "read"),
    [
        (lambda m, x: m.cut(x, 1, 4, 0, -2), "x[m, -2*n+4]"),
        (lambda m, x: m.Gather(x, -1, axis=1), "x[n, 5]"),
        (lambda m, x: m.Gather(x, [1, 3, 5], axis=1), "x[m, 2*n+1]"),
        (lambda m, x: m.Pad(x, [1, 0, 0, 2], 7.0), "(x[m-1, n] | 7)"),
        (lambda m, x: m.Concat(x, m.input("y", 4, 1), axis=1), "(x[m, n] | y[m, n-6])"),
        (
            lambda m, x: m.Concat(m.cut(x, 1, 2, 6), m.cut(x, 1, 0, 2), axis=1),
            "(x[m, n+2] | x[m, n-4])",
        ),
    ],
)
def test_one_op_reads_through_the_view(view, read):
    m = Net()
    (line,) = einsums(m.check(m.Relu(view(m, m.input("x", 4, 6)))))
    assert line.endswith(f"= relu({read})")


@pytest.mark.parametrize(
    "view",
    [
        lambda m, x: m.Pad(m.cut(x, 1, 1, 4), [0, 1, 0, 1]),
        lambda m, x: m.Reshape(x, [6, 4]),
    ],
)
def test_a_copy_costs_no_operations_and_is_reported(view):
    m = Net()
    imported = m.check(m.Relu(view(m, m.input("x", 4, 6))))
    copy, _ = imported.workload.ops
    assert (copy.operations, imported.report["copies"]) == (0, [copy.name])
    assert copy.name in str(imported)


def test_an_op_that_a_copy_would_follow_writes_in_the_new_shape_itself():
    m = Net()
    y = m.ConvTranspose(m.input("x", 1, 2, 3, 3), m.weight(2, 4, 2, 2), m.weight(4), strides=[2, 2])
    lines = einsums(m.check(m.Conv(y, m.weight(3, 4, 3, 3), pads=[1] * 4)))
    outputs = [line[line.index("[") : line.index("]") + 1] for line in lines]
    assert outputs == ["[k, p, r, q, s]", "[k, 2*p+r, 2*q+s]", "[k, p, q]"]


def test_a_model_that_only_rearranges_moves_its_input_once():
    m = Net()
    assert len(m.check(m.Transpose(m.input("x", 4, 6))).workload.ops) == 1
    assert len(m.check("x").workload.ops) == 1


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_that_repeats_the_inside(mode):
    m = Net()
    y = m.Relu(m.Pad(m.input("x", 4, 3), [2, 3, 3, 1], mode=mode))
    m.check(y, expected=[np.maximum(np.pad(m.feeds["x"], [(2, 3), (3, 1)], mode), 0)])


def test_more_parts_than_one_op_may_read():
    m = Net()
    parts = [m.input(f"x{at}", 1 + at % 2, 2) for at in range(300)]
    m.check(m.Relu(m.Concat(*parts, axis=0)))


def test_a_long_chain_of_views():
    m = Net()
    x = m.input("x", 4, 6)
    for _ in range(300):
        x = m.Reshape(m.Transpose(x), [4, 6])
    m.check(m.Relu(x))


class Walk:
    """Random nodes on one tensor, whose values numpy follows."""

    def __init__(self, seed):
        self.m = Net(seed=seed)
        self.random = self.m.random
        self.name = self.m.input("x", *self.random.choice([1, 2, 3, 4, 6], self.below(3) + 2))
        self.array = self.m.feeds["x"].astype(float)

    def below(self, end):
        return int(self.random.integers(end))

    def step(self):
        m, x, a = self.m, self.name, self.array
        axis = self.below(a.ndim)
        size = a.shape[axis]
        match self.below(13 if a.size < 600 else 8):
            case 0:
                order = self.random.permutation(a.ndim).tolist()
                return m.Transpose(x, perm=order), a.transpose(order)
            case 1 | 2:
                shape = []
                for _ in range(self.below(4)):
                    left = a.size // math.prod(shape)
                    shape.append(int(self.random.choice([n for n in range(1, 9) if left % n == 0])))
                return m.Reshape(x, [*shape, -1]), a.reshape([*shape, -1])
            case 3:
                start, step = self.below(size), [1, 1, 2, -1][self.below(4)]
                picks = np.arange(size)[start::step][: 1 + self.below(size)]
                end = int(picks[-1]) + step if picks[-1] + step >= 0 else -size - 1
                return m.cut(x, axis, start, end, step), a.take(picks, axis)
            case 4:
                bias = m.floats(*a.shape[axis:])
                return m.Add(x, m.weight(values=bias)), a + bias
            case 5:
                return m.Add(m.ReduceSum(x, [axis]), x), a.sum(axis, keepdims=True) + a
            case 6:
                w = m.floats(a.shape[-1], 1 + self.below(4)) / a.shape[-1]
                if self.below(2):
                    powers = np.exp(a - a.max(axis, keepdims=True))
                    x, a = m.Softmax(x, axis=axis), powers / powers.sum(axis, keepdims=True)
                return m.MatMul(x, m.weight(values=w)), a @ w
            case 7:
                picks = self.random.integers(-size, size, 1 + self.below(4))
                given = m.input(f"picks{len(m.nodes)}", values=picks) if self.below(2) else picks
                return m.Gather(x, given, axis=axis), a.take(picks, axis)
            case 8 | 9:
                widths = self.random.integers(0, 3, (2, a.ndim)) * (
                    self.random.random(a.ndim) < 0.6
                )
                fill = float(self.below(2))
                return m.Pad(x, widths.ravel(), fill), np.pad(a, widths.T, constant_values=fill)
            case 10:
                times = self.random.integers(1, 3, a.ndim)
                return m.Tile(x, times), np.tile(a, times)
            case 11:
                shape = [1 + self.below(3) if at == axis else n for at, n in enumerate(a.shape)]
                other = m.input(f"x{len(m.nodes)}", *shape)
                parts = [(x, a), (other, m.feeds[other])][:: 1 - 2 * self.below(2)]
                names, arrays = zip(*parts, strict=True)
                return m.Concat(*names, axis=axis), np.concatenate(arrays, axis)
        other = (m.Neg(x), -a) if self.below(2) else (x, a)
        return m.Concat(other[0], x, axis=axis), np.concatenate([other[1], a], axis)


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)])
def test_random_views_between_random_ops(seeds):
    for seed in seeds:
        walk, outputs = Walk(seed), {}
        for left in reversed(range(2 + walk.below(9))):
            walk.name, walk.array = walk.step()
            if not left or not walk.below(6):
                outputs[walk.name] = walk.array.astype(np.float32)
        walk.m.check(*outputs, expected=outputs.values())
