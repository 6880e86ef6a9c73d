"""The environment: a schedule under construction, whose candidates are the actions."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, SupportsIndex

import gymnasium
import numpy as np
from numpy.typing import NDArray

from fuseplan._core.contest import Action, Graph, Schedule
from fuseplan._core.contest.schedule_builder import Candidate
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief
from fuseplan._native import NativeEpisode
from fuseplan.gym._render import episode_frame, episode_text
from fuseplan.gym._rules import CACHE_BYTES, Graphs, Source, Task, read_graphs, source_of
from fuseplan.gym._spaces import Features, Observation

Info = dict[str, Any]


class ScheduleEnv(gymnasium.Env[Observation, SupportsIndex]):
    """Builds a schedule of `graph` (a `Graph` or a problem file), one subgraph a step.

    Given a list, every reset draws one of its graphs. Without `graph`, every reset draws one from
    `fuseplan.generate`, given `ops` (30), `ragged`, `memory` and `family` (by default any).
    `reset(options={"graph": ...})` changes what is played from then on. Observations have room for
    the largest graph, or for `pad_to`: a number of ops, or of ops, tensors and edges.

    Action `i` takes `candidates()[i]`, and its reward is minus its latency over the graph's simple
    bound. An action that the mask forbids ends the episode, with the reward that brings its return
    to `forbidden_return`. `max_actions`, `max_ops` and `wide` are the `limit`, `max_ops` and `wide`
    of `ScheduleBuilder.candidates`.

    An `observation` is one `"flat"` vector, or with `"graph"` a dict for graph networks.
    `render_mode` is `"ansi"` for the steps and actions as text, or `"rgb_array"` for a picture.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 1}  # noqa: RUF012
    _cache_bytes = CACHE_BYTES

    def __init__(
        self,
        graph: Graphs | None = None,
        *,
        family: str | None = None,
        ops: int | None = None,
        ragged: bool | None = None,
        memory: Literal["tight", "loose"] | None = None,
        max_actions: int = 64,
        max_ops: int = 8,
        wide: bool = False,
        observation: Literal["flat", "graph"] = "flat",
        pad_to: int | Sequence[int] | None = None,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, "ansi", "rgb_array"):
            raise FuseplanError(
                f"render_mode is {brief(render_mode)}; it must be 'ansi', 'rgb_array' or None"
            )
        self.render_mode = render_mode
        self._source = self._first_source = source_of(
            graph,
            {"family": family, "ops": ops, "ragged": ragged, "memory": memory},
            max_actions=max_actions,
            max_ops=max_ops,
            wide=wide,
            observation=observation,
            pad_to=pad_to,
            cache_bytes=self._cache_bytes,
        )
        self._task = self._source.first()
        self._layout = self._task.rules.layout
        self._episode = NativeEpisode(self._task.native)
        self.observation_space = self._layout.space()
        self.action_space = gymnasium.spaces.Discrete(self._layout.actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        task = self._draw(seed, self._asked_source(options))
        self._episode.start(task.native)
        self._task = task
        return self._look(forbidden=False)

    def step(self, action: SupportsIndex) -> tuple[Observation, float, bool, bool, Info]:
        episode = self._episode
        if not episode.is_under_way:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset first")
        reward, forbidden = episode.step(self._index(action))
        observation, info = self._look(forbidden=forbidden)
        return observation, reward, not episode.is_under_way, False, info

    def action_masks(self) -> NDArray[np.bool_]:
        """True for each allowed action. `info["action_mask"]` is the same as `int8`."""
        mask = np.zeros(self._layout.actions, np.bool_)
        mask[: self._episode.action_count] = True
        return mask

    def candidates(self) -> list[Candidate]:
        """What each allowed action does."""
        return self._episode.offered()

    def split(self, observation: Observation) -> tuple[Features, Features, Features]:
        """The state's features, a row for each op and a row for each action. Takes batches too."""
        return self._layout.split(observation)

    def render(self) -> Any:
        """The episode as text with `render_mode="ansi"`, or as a picture with `"rgb_array"`."""
        if self.render_mode is None:
            return None
        if self.render_mode == "rgb_array":
            return episode_frame(self.graph, self._episode.taken(), self.bound)
        return episode_text(self.graph, self._episode.taken(), self.candidates(), self.bound)

    @property
    def graph(self) -> Graph:
        """This episode's graph."""
        return self._task.graph

    @property
    def schedule(self) -> Schedule:
        """The actions of this episode so far."""
        return Schedule(candidate.action for candidate in self._episode.taken())

    @property
    def bound(self) -> float:
        """The graph's simple lower bound, by which rewards are divided."""
        return self._task.native.bound

    @property
    def forbidden_return(self) -> float:
        """At least 1 below the return of any finished episode on this graph."""
        return self._task.native.forbidden_return

    @classmethod
    def _model(cls, shares: int, graph: Graphs | None, arguments: dict[str, Any]) -> "ScheduleEnv":
        """An environment to be copied, whose cache is `shares` times as large."""
        env = cls.__new__(cls)
        env._cache_bytes *= shares
        cls.__init__(env, graph, **arguments)
        return env

    def _asked_source(self, options: Mapping[str, Any] | None) -> Source | None:
        """What a reset's options say to play, if they do."""
        if not options:
            return None
        if not isinstance(options, Mapping) or set(options) != {"graph"}:
            raise FuseplanError(f"reset takes only the option 'graph', but got {brief(options)}")
        if options["graph"] is None:
            return self._first_source
        return self._task.rules.listed(read_graphs(options["graph"]))

    def _draw(self, seed: int | None = None, source: Source | None = None) -> Task:
        """The next episode's graph."""
        super().reset(seed=seed)
        self._source = source or self._source
        return self._source.draw(self.np_random)

    def _index(self, action: SupportsIndex) -> int:
        """Any number outside the action space is forbidden, however large."""
        index = operator.index(action)
        return index if 0 <= index < self._layout.actions else -1

    def _look(self, *, forbidden: bool) -> tuple[Observation, Info]:
        observation, mask = self._layout.shaped(self._episode.observe())
        latency = self._episode.latency
        return observation, {"action_mask": mask, "latency": latency, "forbidden": forbidden}

    def __getstate__(self) -> dict[str, Any]:
        # The episode is cloned so that even a shallow copy steps on its own.
        return self.__dict__ | {"_episode": _SavedEpisode(self._task, self._episode.clone())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _episode=state["_episode"].native)

    def __repr__(self) -> str:
        return f"<ScheduleEnv: {self.graph.op_count:,} ops, {self._layout.actions:,} actions>"


@dataclass(frozen=True)
class _SavedEpisode:
    """A copy keeps the episode as it is, and a pickle holds its actions."""

    task: Task
    native: NativeEpisode

    def __deepcopy__(self, memo: object) -> "_SavedEpisode":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _replayed, (self.task, self.native.taken(), self.native.is_under_way)


def _replayed(task: Task, actions: Sequence[Action], is_under_way: bool) -> _SavedEpisode:
    episode = NativeEpisode(task.native)
    episode.start(task.native)
    for action in actions:
        offered = [(c.operation_ids, c.tensors_to_retain) for c in episode.offered()]
        episode.step(offered.index((action.operation_ids, action.tensors_to_retain)))
    if episode.is_under_way and not is_under_way:
        episode.step(-1)
    return _SavedEpisode(task, episode)
