from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from fuseplan._contest.explain import ExplainedSubgraph
from fuseplan._contest.models.problem_format import FlatProblem
from fuseplan._contest.models.records import (
    Action,
    ConfigLike,
    HardwareSpec,
    SubgraphEntry,
    SubgraphReport,
    Traversal,
    TraversalLike,
)
from fuseplan._contest.search.solve import Found, Settings
from fuseplan._contest.stepper.candidate import Candidate
from fuseplan._stopping import StopRules
from fuseplan.chip import Chip, Cost, _solve
from fuseplan.pipeline._monte_carlo import Draws

__all__ = [
    "ACTION_FEATURES",
    "DEBUG_BUILD",
    "MAX_PLAN_OPS",
    "OP_FEATURES",
    "STATE_FEATURES",
    "VERSION",
    "NativeBuilder",
    "NativeCandidates",
    "NativeGraph",
    "NativeMapping",
    "NativePacked",
    "NativePlan",
    "NativeSubgraph",
    "NativeWorkload",
    "baseline_schedule",
    "cut_stages",
    "evaluate_genomes",
    "evaluate_schedule",
    "explain_schedule",
    "full_lower_bound",
    "fusion_attempts",
    "genome_actions",
    "map_workload",
    "mapping_lower_bound",
    "schedule_spans",
    "search_kernel",
    "solve_graph",
    "tile_list_json",
]

# rust/bindings/src/contest/simulate

_Ints: TypeAlias = NDArray[np.int64]
_Results: TypeAlias = tuple[NDArray[np.float64], _Ints, NDArray[np.uint8]]

VERSION: str
DEBUG_BUILD: bool

@final
class NativeGraph:
    def __new__(cls, columns: FlatProblem, hardware: HardwareSpec) -> NativeGraph: ...
    def with_hardware(self, hardware: HardwareSpec) -> NativeGraph: ...
    @property
    def op_count(self) -> int: ...
    @property
    def tensor_count(self) -> int: ...
    @property
    def heap_bytes(self) -> int: ...
    def tensor(self, id: int) -> tuple[int, int]: ...
    def op(self, id: int) -> tuple[bool, list[int], list[int], float]: ...
    def columns(self) -> tuple[NDArray[Any], ...]: ...
    def graph_inputs(self) -> list[int]: ...
    def graph_outputs(self) -> list[int]: ...
    def producers(self) -> list[tuple[int, int]]: ...
    def consumers(self) -> list[tuple[int, ...]]: ...
    def predecessors(self) -> list[tuple[int, ...]]: ...
    def successors(self) -> list[tuple[int, ...]]: ...
    def topological_order(self) -> list[int]: ...

@final
class NativeSubgraph:
    def __new__(
        cls,
        graph: NativeGraph,
        ops: tuple[int, ...],
        resident: tuple[int, ...],
        retain: tuple[int, ...],
    ) -> NativeSubgraph: ...
    def evaluate(self, config: ConfigLike, traversal: TraversalLike, /) -> SubgraphReport: ...
    def evaluate_configs(
        self, configs: _Ints, traversal: Traversal | None, threads: int | None
    ) -> _Results: ...
    def best(self) -> tuple[Action, float, int, bool] | None: ...
    def least_capacity(self) -> int | None: ...
    def grid(self, config: ConfigLike) -> tuple[int, int]: ...
    def roles(self) -> list[tuple[int, str]]: ...

@final
class NativePacked:
    def __new__(
        cls,
        schedule_offsets: _Ints,
        ops: tuple[_Ints, _Ints],
        configs: _Ints,
        retain: tuple[_Ints, _Ints],
        traversals: _Ints,
        tiles: tuple[_Ints, _Ints],
    ) -> NativePacked: ...
    @staticmethod
    def of(schedules: Iterable[Iterable[Action]]) -> NativePacked: ...
    def __len__(self) -> int: ...
    def array(self, name: str) -> _Ints: ...
    def actions(self, index: int) -> list[Action]: ...
    def evaluate(self, graph: NativeGraph, threads: int | None) -> _Results: ...

def tile_list_json(order: object, rows: int, columns: int) -> bytes: ...
def evaluate_schedule(
    graph: NativeGraph, actions: Iterable[Action]
) -> tuple[float, tuple[SubgraphReport, ...]]: ...

# rust/bindings/src/contest/partition

def evaluate_genomes(
    graph: NativeGraph, count: int, labels: _Ints, retain: NDArray[np.bool_], threads: int | None
) -> tuple[NDArray[np.float64], _Ints, NDArray[np.bool_]]: ...
def genome_actions(
    graph: NativeGraph, labels: _Ints, retain: NDArray[np.bool_]
) -> list[Action]: ...

# rust/bindings/src/contest/search

def solve_graph(
    graph: NativeGraph, settings: Settings, callback: Callable[[Found], object] | None
) -> tuple[Found, BaseException | None]: ...
def baseline_schedule(graph: NativeGraph, fuse: bool, operand_fusion: bool) -> list[Action]: ...
def full_lower_bound(graph: NativeGraph) -> float: ...

# rust/bindings/src/contest/stepper

@final
class NativeCandidates:
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Candidate: ...
    def to_list(self) -> list[Candidate]: ...

@final
class NativeBuilder:
    def __new__(cls, graph: NativeGraph) -> NativeBuilder: ...
    def peek(self, action: Action | SubgraphEntry) -> SubgraphEntry: ...
    def peek_many(
        self, actions: Iterable[Action | SubgraphEntry]
    ) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.uint8]]: ...
    def apply(self, action: Action | SubgraphEntry) -> SubgraphEntry: ...
    def best_action(self, ops: tuple[int, ...], retain: tuple[int, ...]) -> Action: ...
    def undo(self) -> None: ...
    def clone(self) -> NativeBuilder: ...
    @property
    def step_count(self) -> int: ...
    @property
    def total_latency(self) -> float: ...
    @property
    def done(self) -> bool: ...
    @property
    def simple_bound(self) -> float: ...
    def entries(self) -> list[SubgraphEntry]: ...
    def ops_run(self) -> list[int]: ...
    def resident(self) -> list[int]: ...
    def ready_ops(self) -> list[int]: ...
    def key(self) -> bytes: ...
    def frontier_key(self) -> bytes: ...
    def candidates(self, max_ops: int, limit: int) -> NativeCandidates: ...
    def latency_ceiling(self) -> float: ...
    def observe(self, candidates: NativeCandidates | None, actions: int) -> NDArray[np.float32]: ...

# rust/bindings/src/contest/environment

STATE_FEATURES: tuple[str, ...]
OP_FEATURES: tuple[str, ...]
ACTION_FEATURES: tuple[str, ...]
TENSOR_FEATURES: tuple[str, ...]

def graph_extents(graph: NativeGraph) -> tuple[int, int, int]: ...

@final
class NativeRules:
    def __new__(
        cls,
        max_actions: int,
        max_ops: int,
        is_wide: bool,
        room: tuple[int, int, int],
        is_flat: bool,
    ) -> NativeRules: ...
    def holds(self, graph: NativeGraph) -> bool: ...
    def task(self, graph: NativeGraph) -> NativeTask | None: ...

@final
class NativeTask:
    @property
    def bound(self) -> float: ...
    @property
    def forbidden_return(self) -> float: ...

@final
class NativeEpisode:
    def __new__(cls, task: NativeTask) -> NativeEpisode: ...
    def clone(self) -> NativeEpisode: ...
    def start(self, task: NativeTask) -> None: ...
    def step(self, action: int) -> tuple[float, bool]: ...
    def observe(self) -> list[NDArray[Any]]: ...
    @property
    def is_under_way(self) -> bool: ...
    @property
    def action_count(self) -> int: ...
    @property
    def latency(self) -> float: ...
    def offered(self) -> list[Candidate]: ...
    def taken(self) -> list[Candidate]: ...

@final
class NativeBatch:
    def __new__(cls, threads: int | None) -> NativeBatch: ...
    def step(
        self,
        rules: NativeRules,
        episodes: Sequence[NativeEpisode],
        actions: NDArray[np.int64],
        starts: dict[int, NativeTask],
    ) -> tuple[
        list[NDArray[Any]],
        NDArray[np.float64],
        NDArray[np.float64],
        NDArray[np.int64],
        NDArray[np.bool_],
        NDArray[np.bool_],
    ]: ...

# rust/bindings/src/contest/explain

_Names: TypeAlias = Sequence[str | None] | None
_Pair: TypeAlias = tuple[int, int]
_Span: TypeAlias = tuple[float, float, float, _Pair, _Pair, _Pair | None]
_Attempt: TypeAlias = tuple[
    str, list[int], tuple[str, str] | None, tuple[float, list[int | Action]] | None
]

def explain_schedule(
    graph: NativeGraph, actions: Iterable[Action], labels: tuple[_Names, _Names, _Names]
) -> tuple[ExplainedSubgraph, ...]: ...
def schedule_spans(
    graph: NativeGraph, actions: Iterable[Action], most: int
) -> list[list[_Span]]: ...
def fusion_attempts(
    graph: NativeGraph, actions: Iterable[Action], op_a: int, op_b: int
) -> tuple[_Pair, list[_Attempt]]: ...

# rust/bindings/src/pipeline

_Op: TypeAlias = tuple[int, int, int, int]
_Times: TypeAlias = NDArray[np.float64]
_Places: TypeAlias = NDArray[np.int64]

MAX_PLAN_OPS: int

def cut_stages(graph: NativeGraph, count: int) -> list[tuple[list[int], float, list[int], int]]: ...

@final
class NativePlan:
    def __new__(
        cls, ops: Sequence[_Op], dependencies: Sequence[tuple[_Op, _Op, str]], standard: bool
    ) -> NativePlan: ...
    @staticmethod
    def generate(
        schedule: str, ranks: int, microbatches: int, chunks: int, round_size: int
    ) -> NativePlan: ...
    def counts(self) -> tuple[int, int, int, int]: ...
    def ops(self) -> NDArray[np.uint32]: ...
    def dependencies(self) -> list[tuple[int, int, str]]: ...
    def peaks(self) -> list[tuple[int, int]]: ...
    def figure_count(self) -> int: ...
    def simulate(
        self, durations: _Times, transfers: _Times
    ) -> tuple[_Times, _Times, _Times, _Places, _Places, _Times]: ...
    def trial_durations(self, draws: Draws, trial: int) -> _Times: ...
    def monte_carlo(
        self, draws: Draws, transfers: _Times, trials: int, threads: int | None
    ) -> _Times: ...

# rust/bindings/src/chip

_Floats: TypeAlias = NDArray[np.float64]

@final
class NativeWorkload:
    def __new__(cls, tensors: Sequence[Any], ops: Sequence[Any]) -> NativeWorkload: ...

@final
class NativeMapping:
    def __new__(
        cls, workload: NativeWorkload, chip: Chip, kernels: Sequence[Any]
    ) -> NativeMapping: ...
    def evaluate(self) -> Cost: ...
    def evaluate_tilings(
        self, tiles: _Ints, threads: int | None
    ) -> tuple[_Floats, _Ints, _Floats | None, _Ints, NDArray[np.uint8]]: ...

def map_workload(
    workload: NativeWorkload,
    chip: Chip,
    goal: str,
    rules: StopRules,
    initial: Sequence[Any],
    callback: Callable[[_solve.Found], object] | None,
) -> tuple[_solve.Found, BaseException | None]: ...
def search_kernel(
    workload: NativeWorkload,
    chip: Chip,
    goal: str,
    ops: Sequence[int],
    tensors: Sequence[Sequence[int]],
    room: int,
) -> tuple[tuple[list[Any], list[int]] | None, int | None]: ...
def mapping_lower_bound(workload: NativeWorkload, chip: Chip, goal: str) -> float: ...
