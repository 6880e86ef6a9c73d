"""Where an episode stands, and what an action does to that."""

from dataclasses import dataclass
from functools import cached_property

from fuseplan._core.contest import Action, Graph, ScheduleError, ScheduleState, SubgraphEntry
from fuseplan._core.contest.schedule_builder import ScheduleBuilder
from fuseplan.text._command import Command

DEAD_END = "dead_end"


@dataclass(frozen=True)
class Position:
    """It never changes, so a refused action or a trial of a fix cannot disturb an episode."""

    builder: ScheduleBuilder
    stored: frozenset[int] = frozenset()

    def after(self, command: Command) -> "Position":
        """Raises `ScheduleError` for an illegal action, and for one that leaves no way to go on."""
        ops, retained = command.operation_ids, command.tensors_to_retain
        config, order = command.config, command.traversal_order
        builder = self.builder.clone()
        if config is None:
            best = builder.peek_best(ops, retained)
            config, order = best.config, order or best.traversal_order
        builder.apply(Action(ops, config, retained, order))
        sinks = self.outputs(ops) - self.inputs(ops)
        position = Position(builder, self.stored | sinks.difference(retained))
        # Only what is retained can block the way: whatever is lost can be made again.
        if retained and self.plain_step and not builder.done and not position.plain_step:
            size = sum(self.graph.tensors[tensor].size for tensor in position.resident)
            raise ScheduleError(
                DEAD_END,
                f"what is retained takes {size:,} of {self.graph.hardware.fast_memory_capacity:,}, "
                "and no next step was found that fits beside it",
            )
        return position

    @cached_property
    def plain_step(self) -> Command | None:
        """The next step of a finish that fuses only what it must. None if no finish is known."""
        for step in self.builder.candidates(max_ops=1, limit=1):
            return Command(step.operation_ids, None, step.tensors_to_retain)
        return None

    @property
    def graph(self) -> Graph:
        return self.builder.graph

    @cached_property
    def state(self) -> ScheduleState:
        return self.builder.state

    @property
    def last_step(self) -> SubgraphEntry:
        return self.state.schedule_history[-1]

    @property
    def ran(self) -> set[int]:
        return self.state.scheduled_op_ids

    @property
    def resident(self) -> set[int]:
        return self.state.tensors_in_fast_memory

    def inputs(self, ops: tuple[int, ...]) -> set[int]:
        return {tensor for op in ops for tensor in self.graph.operations[op].input_tensor_ids}

    def outputs(self, ops: tuple[int, ...]) -> set[int]:
        return {tensor for op in ops for tensor in self.graph.operations[op].output_tensor_ids}

    def is_available(self, tensor: int) -> bool:
        is_made = tensor in self.graph.tensor_producer
        return not is_made or tensor in self.stored or tensor in self.resident

    def is_awaited(self, tensor: int) -> bool:
        """Whether an op that has not run reads it."""
        return not self.ran.issuperset(self.graph.tensor_consumers[tensor])

    @cached_property
    def lost(self) -> list[int]:
        """Tensors that were made and are still to be read, but are in neither memory."""
        made = self.outputs(tuple(self.ran))
        return sorted(t for t in made if not self.is_available(t) and self.is_awaited(t))

    @cached_property
    def owed(self) -> list[int]:
        """Graph outputs that were made, but retained and so never stored."""
        made = self.outputs(tuple(self.ran))
        return sorted((made & self.graph.graph_output_tensor_ids) - self.stored)
