"""Scheduling as a Gymnasium environment. Importing this registers `fuseplan/Schedule-v0`."""

from fuseplan._core.extras import require as _require

_require("gymnasium", extra="gym", feature="fuseplan.gym")

from fuseplan._native import (  # noqa: E402
    ACTION_FEATURES,
    OP_FEATURES,
    STATE_FEATURES,
    TENSOR_FEATURES,
)
from fuseplan.gym._env import ScheduleEnv  # noqa: E402
from fuseplan.gym._registration import register as _register  # noqa: E402
from fuseplan.gym._vector import ScheduleVectorEnv  # noqa: E402

__all__ = [
    "ACTION_FEATURES",
    "OP_FEATURES",
    "STATE_FEATURES",
    "TENSOR_FEATURES",
    "ScheduleEnv",
    "ScheduleVectorEnv",
]

_register()
