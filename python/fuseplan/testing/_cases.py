"""A graph and a schedule that suit each other."""

from dataclasses import replace

from fuseplan._core.contest import Graph, Schedule, ScheduleError
from fuseplan._core.dice import Dice
from fuseplan.reference._schedule import legal_subgraphs
from fuseplan.reference._working_set import working_set
from fuseplan.testing._faults import with_fault
from fuseplan.testing._graphs import random_graph
from fuseplan.testing._schedules import random_actions


def random_schedule(dice: Dice, graph: Graph, *, faults: bool) -> Schedule:
    # Decided first: Hypothesis often fills the end of an example with its plainest choices.
    faulty = faults and dice.one_in(3)
    actions = random_actions(dice, graph)
    return Schedule(with_fault(dice, graph, actions) if faulty and actions else actions)


def random_case(
    dice: Dice, max_ops: int, max_extent: int, *, faults: bool
) -> tuple[Graph, Schedule]:
    """Now and then the capacity is just what the schedule needs or, as a fault, one less."""
    tight = dice.one_in(5)
    shortfall = dice.between(0, 1) if tight and faults else 0
    graph = random_graph(dice, max_ops, max_extent)
    schedule = random_schedule(dice, graph, faults=faults)
    if tight and (peak := peak_working_set(graph, schedule)):
        hardware = replace(graph.hardware, fast_memory_capacity=max(1, peak - shortfall))
        graph = graph.with_hardware(hardware)
    return graph, schedule


def peak_working_set(graph: Graph, schedule: Schedule) -> int | None:
    """None if the schedule is illegal."""
    try:
        subgraphs = legal_subgraphs(graph, schedule, max_steps=None)
    except ScheduleError:
        return None
    return max((working_set(sub).total() for sub in subgraphs), default=0)
