"""What Gymnasium's registry knows of the environments."""

from dataclasses import replace
from typing import Any

import gymnasium

from fuseplan.gym._vector import ScheduleVectorEnv

ID = "fuseplan/Schedule-v0"
_VECTOR_ARGUMENTS = {"threads", "autoreset_mode", "max_episode_steps", "disable_env_checker"}


def register() -> None:
    # The environment checks the order of calls itself. With no wrapper, `action_masks` is in reach.
    gymnasium.register(
        ID,
        entry_point="fuseplan.gym:ScheduleEnv",
        vector_entry_point=f"{__name__}:make_vector",
        order_enforce=False,
        disable_env_checker=True,
    )


def make_vector(num_envs: int, **arguments: Any) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
    """What `gymnasium.make_vec` gives when it is told no `vectorization_mode`."""
    render_mode = str(arguments.get("render_mode"))
    if render_mode == "human" or render_mode.endswith("_list"):
        # These are wrappers around each environment, which a native step would pass by.
        return gymnasium.make_vec(ID, num_envs, "sync", **arguments)
    envs = ScheduleVectorEnv(num_envs=num_envs, **arguments)
    own = {name: value for name, value in arguments.items() if name not in _VECTOR_ARGUMENTS}
    spec = replace(gymnasium.spec(ID), kwargs=own)
    for env in envs.envs:
        env.spec = spec
    return envs
