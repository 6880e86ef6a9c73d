"""The environment: replies in, observations and one final reward out."""

from dataclasses import dataclass
from typing import Any

from fuseplan._core.checks import whole_between
from fuseplan._core.contest import Graph, Schedule, ScheduleError, ScheduleState
from fuseplan._core.contest.schedule_builder import ScheduleBuilder
from fuseplan._core.values import brief, brief_fields
from fuseplan.text import _wording
from fuseplan.text._command import ActionLike, as_command, format_action
from fuseplan.text._position import Fix, Position, fix_for
from fuseplan.text._replies import parse_action
from fuseplan.text._tasks import Task


@dataclass(frozen=True, slots=True, repr=False)
class StepResult:
    """`info` always has `error`, `fix`, `latency`, `total_latency` and `finished`."""

    observation: str
    reward: float
    done: bool
    info: dict[str, Any]

    __repr__ = brief_fields


class TextEnv:
    """Episodes on one `Task`, or on a `Graph`, which is first solved to make a task of it.

    An episode ends when its schedule is finished, or after `max_steps` replies, refused ones
    included: by default two for each op, and four more. The only reward is the score, paid on
    finishing. Each observation stands alone; with `chat`, only the first has the rules and graph.
    """

    def __init__(
        self, task: Task | Graph, max_steps: int | None = None, *, chat: bool = False
    ) -> None:
        if not isinstance(task, Task | Graph):
            raise TypeError(
                f"expected a Task or a Graph, not {brief(task)}; "
                "Task.generate(level) makes a task and Graph.from_json_file reads a path"
            )
        limit = None if max_steps is None else whole_between(max_steps, "max_steps")
        self._task = task if isinstance(task, Task) else Task.from_graph(task)
        self._max_steps = limit or 2 * self.graph.op_count + 4
        self._chat = bool(chat)
        self._preamble = f"{_wording.RULES}\n\n{_wording.graph_text(self._task)}"
        self._position = self._start = Position(ScheduleBuilder(self.graph))
        self._replies = 0

    def reset(self) -> StepResult:
        """Starts again. Nothing of the episode so far is kept or paid for."""
        self._position, self._replies = self._start, 0
        return self._result(None)

    def step(self, reply: str | ActionLike | None) -> StepResult:
        """Takes a model's whole reply, or an action. None counts as an empty reply.

        Nothing that a reply says raises. After the end, it does nothing and pays nothing.
        """
        if not isinstance(reply, str | ActionLike | None):
            raise TypeError(f"expected a reply as a str, or an Action, not {type(reply).__name__}")
        if self.done:
            return self._result("The episode is over.", error="episode_over")
        before, command = self._position, None
        try:
            if reply is None or isinstance(reply, str):
                command = parse_action(reply or "")
            else:
                command = as_command(reply)
            after = before.after(command)
        except ScheduleError as error:
            fix = fix_for(before, command, error) if command else Fix("", before.plain_step)
            self._replies += 1
            if self.done:
                fix = Fix("", None)
            line = format_action(fix.command) if fix.command else None
            return self._result(_wording.refusal_text(error, fix), error=error.code, fix=line)
        self._position, self._replies = after, self._replies + 1
        feedback = _wording.acceptance_text(before, after)
        return self._result(feedback, reward=self.score, latency=after.last_step.latency)

    @property
    def task(self) -> Task:
        return self._task

    @property
    def graph(self) -> Graph:
        return self._task.graph

    @property
    def max_steps(self) -> int:
        return self._max_steps

    @property
    def done(self) -> bool:
        return self._position.builder.done or self._replies >= self._max_steps

    @property
    def score(self) -> float:
        """`task.score` of a finished schedule, and 0 for any other. It is the episode's return."""
        builder = self._position.builder
        return self._task.score(builder.total_latency) if builder.done else 0.0

    @property
    def schedule(self) -> Schedule:
        """The accepted actions, with their configs filled in."""
        return self._position.builder.schedule

    @property
    def state(self) -> ScheduleState:
        """A snapshot. Its `step_count` counts only accepted actions."""
        return self._position.builder.state

    def _result(
        self,
        feedback: str | None,
        *,
        reward: float = 0.0,
        latency: float = 0.0,
        error: str | None = None,
        fix: str | None = None,
    ) -> StepResult:
        position = self._position
        if self.done:
            state = _wording.ending_text(position, self.score)
        else:
            state = _wording.state_text(position, self._max_steps - self._replies)
        preamble = None if self._chat and feedback else self._preamble
        info = {
            "error": error,
            "fix": fix,
            "latency": latency,
            "total_latency": position.builder.total_latency,
            "finished": position.builder.done,
        }
        observation = "\n\n".join(filter(None, [preamble, feedback, state]))
        return StepResult(observation, reward, self.done, info)

    def __repr__(self) -> str:
        return (
            f"<TextEnv: {self.graph.op_count:,} ops, reply {self._replies:,} of "
            f"{self._max_steps:,}, score {self.score:g}>"
        )
