"""Scheduling as a Gymnasium environment. Importing this registers `fuseplan/Schedule-v0`."""

from fuseplan._core.extras import require as _require

_gymnasium = _require("gymnasium", extra="gym", feature="fuseplan.gym")

from fuseplan._native import (  # noqa: E402
    ACTION_FEATURES,
    OP_FEATURES,
    STATE_FEATURES,
    TENSOR_FEATURES,
)
from fuseplan.gym._env import ScheduleEnv  # noqa: E402
from fuseplan.gym._vector import ID as _ID  # noqa: E402
from fuseplan.gym._vector import ScheduleVectorEnv  # noqa: E402

__all__ = [
    "ACTION_FEATURES",
    "OP_FEATURES",
    "STATE_FEATURES",
    "TENSOR_FEATURES",
    "ScheduleEnv",
    "ScheduleVectorEnv",
]

# The environment checks the order of calls itself. With no wrapper, `action_masks` is in reach.
_gymnasium.register(
    _ID,
    entry_point="fuseplan.gym:ScheduleEnv",
    vector_entry_point="fuseplan.gym._vector:make_vector",
    order_enforce=False,
    disable_env_checker=True,
)
