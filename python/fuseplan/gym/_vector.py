"""Many environments, stepped in one call of the extension."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from fuseplan._core.checks import one_of, shown, thread_request, whole_between
from fuseplan._core.errors import FuseplanError
from fuseplan._native import NativeBatch
from fuseplan.gym._env import Info, ScheduleEnv
from fuseplan.gym._rules import Graphs, Task
from fuseplan.gym._spaces import Features, Observation

Flags = NDArray[np.bool_]
Step = tuple[Observation, NDArray[np.float64], Flags, Flags, Info]

ID = "fuseplan/Schedule-v0"

_MOST_ENVS = 2**20
# The cache is as large as those of this many single environments, at most.
_MOST_CACHE_SHARES = 8
# Gymnasium's way to ask for no time limit.
_NO_LIMIT = -1
_MODES = {"nextstep": "NextStep", "samestep": "SameStep", "disabled": "Disabled"}


class ScheduleVectorEnv(gymnasium.vector.SyncVectorEnv):
    """`num_envs` of `ScheduleEnv(graph, **arguments)`, with one cache, stepped in Rust.

    It gives what Gymnasium's `SyncVectorEnv` of them gives. Up to `threads` are used when a step is
    long enough to gain by them, by default all cores; no result depends on it. `autoreset_mode` is
    `"NextStep"`, `"SameStep"` or `"Disabled"`, or the `AutoresetMode` of that name.
    `max_episode_steps` truncates an episode, as Gymnasium's `TimeLimit` does.
    """

    envs: list[ScheduleEnv]  # type: ignore[assignment]

    def __init__(
        self,
        graph: Graphs | None = None,
        *,
        num_envs: int = 1,
        threads: int | None = None,
        autoreset_mode: Any = "NextStep",
        max_episode_steps: int | None = None,
        **arguments: Any,
    ) -> None:
        num_envs = whole_between(num_envs, "num_envs", most=_MOST_ENVS)
        self._threads = thread_request(threads)
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        self._mode = _MODES[one_of(mode, _MODES, "autoreset_mode")]
        self._most_steps = None
        if max_episode_steps not in (None, _NO_LIMIT):
            self._most_steps = whole_between(max_episode_steps, "max_episode_steps")
        # The other modes of `make_vec` take this. There is no checker here to disable.
        arguments.pop("disable_env_checker", None)

        model = ScheduleEnv._model(min(num_envs, _MOST_CACHE_SHARES), graph, arguments)
        given = arguments if graph is None else {"graph": graph, **arguments}
        model.spec = replace(gymnasium.spec(ID), kwargs=given)
        super().__init__([partial(_twin, model)] * num_envs)
        # Gymnasium 1.0 has no names for the modes.
        named: Any = getattr(gymnasium.vector, "AutoresetMode", str)
        self.autoreset_mode = named(self._mode)
        self.metadata = model.metadata | {"autoreset_mode": self.autoreset_mode}
        self._rules = model._task.rules
        self._batch = NativeBatch(self._threads)
        self._ended = np.zeros(num_envs, np.bool_)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observation, Info]:
        """Environment `i` gets the seed `seed + i`, or `seed[i]`, and all get the `options`.

        The option `reset_mask`, a boolean for each environment, leaves the others as they are.
        """
        seeds, options = self._seeds(seed), dict(options or {})
        chosen = self._checked_mask(options.pop("reset_mask", np.ones(self.num_envs, np.bool_)))
        source = self.envs[0]._asked_source(options)
        rows = np.flatnonzero(chosen).tolist()
        observations, info = self._start({i: self.envs[i]._draw(seeds[i], source) for i in rows})
        self._ended[rows] = False
        if chosen.all():
            return observations, info
        each = [env._look(forbidden=False)[0] for env in self.envs]
        space = self.single_observation_space
        empty: Any = create_empty_array(space, self.num_envs)
        observations = concatenate(space, each, empty)
        return observations, {key: _spread(values, chosen) for key, values in info.items()}

    def step(self, actions: Any) -> Step:
        actions = self._checked_actions(actions)
        ended = self._ended.nonzero()[0].tolist()
        if ended and self._mode == "Disabled":
            raise gymnasium.error.ResetNeeded(f"environment {ended[0]} has ended; reset it")
        starts = {i: self.envs[i]._draw() for i in ended}
        observations, _, terminated, truncated, info = step = self._step(self.envs, actions, starts)
        self._ended = terminated | truncated
        if self._mode == "SameStep" and self._ended.any():
            self._restart_ended(observations, info)
        return step

    def action_masks(self) -> Flags:
        """True for each allowed action, a row for each environment."""
        counts = np.array([env._episode.action_count for env in self.envs])
        return np.arange(self._rules.layout.actions) < counts[:, None]

    def split(self, observation: Observation) -> tuple[Features, Features, Features]:
        """As `ScheduleEnv.split`."""
        return self._rules.layout.split(observation)

    def _step(
        self, envs: list[ScheduleEnv], actions: NDArray[np.int64], starts: dict[int, Task]
    ) -> Step:
        """Each of `envs` takes its action, unless `starts` has a task at its index."""
        vectors, rewards, latency, steps, terminated, forbidden = self._batch.step(
            self._rules.native,
            [env._episode for env in envs],
            actions,
            {at: task.native for at, task in starts.items()},
        )
        for at, task in starts.items():
            envs[at]._task = task
        observations, mask = self._rules.layout.shaped(vectors, len(envs))
        if self._most_steps is None:
            truncated = np.zeros(len(envs), np.bool_)
        else:
            truncated = steps + forbidden >= self._most_steps
        has = np.ones((3, len(envs)), np.bool_)
        info = {
            "action_mask": mask,
            "_action_mask": has[0],
            "latency": latency,
            "_latency": has[1],
            "forbidden": forbidden,
            "_forbidden": has[2],
        }
        return observations, rewards, terminated, truncated, info

    def _start(self, tasks: dict[int, Task]) -> tuple[Observation, Info]:
        """Starts the environments with these indices. The result has a row for each of those."""
        envs, starts = [self.envs[i] for i in tasks], dict(enumerate(tasks.values()))
        observations, _, _, _, info = self._step(envs, np.zeros(len(envs), np.int64), starts)
        return observations, info

    def _restart_ended(self, observations: Observation, info: Info) -> None:
        """Moves the last step of each episode that ended aside, for the first of the next one."""
        ended, rows = self._ended, np.flatnonzero(self._ended).tolist()
        first, first_info = self._start({i: self.envs[i]._draw() for i in rows})
        self._ended = np.zeros_like(ended)
        final = np.full(self.num_envs, None, object)
        if isinstance(observations, dict):
            for i in rows:
                final[i] = {name: part[i].copy() for name, part in observations.items()}
            for name, part in observations.items():
                part[rows] = first[name]
        else:
            for i in rows:
                final[i] = observations[i].copy()
            observations[rows] = first
        final_info = {key: _spread(values[rows], ended) for key, values in info.items()}
        for key, values in first_info.items():
            info[key][rows] = values
        info.update(
            final_obs=final, _final_obs=ended, final_info=final_info, _final_info=ended.copy()
        )

    def _seeds(self, seed: Any) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if not isinstance(seed, Sequence | np.ndarray):
            first = whole_between(seed, "seed", least=0)
            return range(first, first + self.num_envs)
        if len(seed) != self.num_envs:
            raise FuseplanError(f"there are {len(seed):,} seeds for {self.num_envs:,} environments")
        return [None if one is None else whole_between(one, "a seed", least=0) for one in seed]

    def _checked_mask(self, given: Any) -> Flags:
        mask = np.asarray(given)
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,) or not mask.any():
            raise FuseplanError(
                f"reset_mask is {shown(given)}; it must be a boolean for each of the "
                f"{self.num_envs:,} environments, and not all false"
            )
        return mask

    def _checked_actions(self, given: Any) -> NDArray[np.int64]:
        actions = np.asarray(given)
        if actions.shape != (self.num_envs,):
            raise FuseplanError(
                f"the actions have the shape {actions.shape}; it must be ({self.num_envs},), "
                "one action for each environment"
            )
        if actions.dtype.kind not in "iu":
            actions = np.array([self.envs[0]._index(action) for action in given])
        return actions.astype(np.int64)

    def __getstate__(self) -> dict[str, Any]:
        # As with one environment, even a shallow copy steps on its own.
        own = {"envs": copy.deepcopy(self.envs), "_ended": self._ended.copy()}
        return self.__dict__ | own | {"_batch": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._batch = NativeBatch(self._threads)


def _twin(model: ScheduleEnv) -> ScheduleEnv:
    env = copy.copy(model)
    env.action_space = copy.deepcopy(model.action_space)
    return env


def _spread(rows: NDArray[Any], chosen: Flags) -> NDArray[Any]:
    """`rows` in the chosen places, and zeros in the others."""
    spread = np.zeros((len(chosen), *rows.shape[1:]), rows.dtype)
    spread[chosen] = rows
    return spread


def make_vector(num_envs: int, **arguments: Any) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
    """What `gymnasium.make_vec` gives when it is told no `vectorization_mode`."""
    render_mode = str(arguments.get("render_mode"))
    if render_mode == "human" or render_mode.endswith("_list"):
        # These are wrappers around each environment, which a native step would pass by.
        return gymnasium.make_vec(ID, num_envs, "sync", **arguments)
    return ScheduleVectorEnv(num_envs=num_envs, **arguments)
