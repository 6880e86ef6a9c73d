"""The shapes of observations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import NDArray

from fuseplan._native import ACTION_FEATURES, OP_FEATURES, STATE_FEATURES, TENSOR_FEATURES

# One array, or with `observation="graph"` a dict of them.
Observation: TypeAlias = Any
Features: TypeAlias = NDArray[np.float32]
Mask: TypeAlias = NDArray[np.int8]

_LAST_EDGE_KIND = 3


class Extents(NamedTuple):
    ops: int
    tensors: int
    edges: int


class _Part(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    most: int = 1


@dataclass(frozen=True)
class Layout:
    actions: int
    room: Extents
    is_flat: bool

    @cached_property
    def _parts(self) -> dict[str, _Part]:
        """In the order in which the extension returns them."""
        (ops, tensors, edges), actions = self.room, self.actions
        return {
            "state": _Part((len(STATE_FEATURES),), np.float32),
            "ops": _Part((ops, len(OP_FEATURES)), np.float32),
            "actions": _Part((actions, len(ACTION_FEATURES)), np.float32),
            "tensors": _Part((tensors, len(TENSOR_FEATURES)), np.float32),
            "action_mask": _Part((actions,), np.int8),
            "op_mask": _Part((ops,), np.int8),
            "tensor_mask": _Part((tensors,), np.int8),
            "edge_mask": _Part((edges,), np.int8),
            "edge_kinds": _Part((edges,), np.int8, _LAST_EDGE_KIND),
            "action_ops": _Part((actions, ops), np.int8),
            "action_retains": _Part((actions, tensors), np.int8),
            "edges": _Part((2, edges), np.int64, ops + tensors - 1),
        }

    @cached_property
    def _flat_shapes(self) -> list[tuple[int, ...]]:
        return [self._parts[name].shape for name in ("state", "ops", "actions")]

    def space(self) -> gymnasium.Space[Any]:
        box = gymnasium.spaces.Box
        if self.is_flat:
            return box(0.0, 1.0, (sum(map(prod, self._flat_shapes)),), np.float32)
        parts = self._parts.items()
        return gymnasium.spaces.Dict({name: box(0, p.most, p.shape, p.dtype) for name, p in parts})

    def shaped(self, vectors: Sequence[NDArray[Any]], *batch: int) -> tuple[Observation, Mask]:
        """The observation and the action mask in what the extension returned."""
        if self.is_flat:
            values, mask = vectors
            return (
                (values.reshape(*batch, -1), mask.reshape(*batch, -1)) if batch else (values, mask)
            )
        parts = zip(self._parts.items(), vectors, strict=True)
        observation = {name: vector.reshape(*batch, *part.shape) for (name, part), vector in parts}
        return observation, observation["action_mask"].copy()

    def split(self, observation: Observation) -> tuple[Features, Features, Features]:
        if not self.is_flat:
            return observation["state"], observation["ops"], observation["actions"]
        of_state, of_ops, of_actions = self._flat_shapes
        ends = [prod(of_state), prod(of_state) + prod(of_ops)]
        state, ops, actions = np.split(observation, ends, axis=-1)
        batch = state.shape[:-1]
        return state, ops.reshape(*batch, *of_ops), actions.reshape(*batch, *of_actions)

    def misfit(self, size: Extents) -> str:
        """Why a graph of this size cannot be observed, and the cure."""
        if self.is_flat:
            has, room, enough = f"{size.ops:,} ops", f"{self.room.ops:,}", str(size.ops)
        else:
            has, room = f"{tuple(size)} ops, tensors and edges", str(tuple(self.room))
            enough = str(tuple(map(max, size, self.room)))
        return (
            f"has {has}, but observations have room for {room}; "
            f"make the environment with pad_to={enough}"
        )
