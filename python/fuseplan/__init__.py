"""What a fused, tiled schedule of a tensor graph costs, and the best one.

Every name loads on first use, so that the command is ready for Ctrl-C before numpy is imported.
"""

import sys as _sys
from importlib import import_module as _import_module
from threading import RLock as _RLock

_NAMES = {
    "_values.errors": "FuseplanError FuseplanWarning MissingExtraError ProblemError",
    "_contest.models": """Action BatchResult Best Config Graph HardwareSpec OpType Operation Report
        Schedule ScheduleError ScheduleState Status Subgraph SubgraphEntry SubgraphReport Tensor
        TensorRole Traversal""",
    "_contest.simulate": """PackedSchedules PartitionResult evaluate evaluate_batch
        evaluate_partitions pack""",
    "_contest.search": """NoScheduleError Solution greedy_schedule lower_bound solve
        unfused_schedule""",
    "_contest.stepper": "Candidate ScheduleBuilder",
    "_contest.editor": "ScheduleEditor",
    "_contest.explain": """ComparedRegion Comparison ExplainedLayer ExplainedOp ExplainedSlice
        ExplainedSubgraph ExplainedTensor Explanation FusionAttempt FusionVerdict compare explain
        to_dot why_not_fused""",
    "_contest.graphs": "GraphBuilder HardwareProfile",
    "_contest.importer": "OnnxImport from_onnx",
    "_contest.sweep": "SweepError SweepInterrupted SweepPoint SweepResult sweep",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
_SUBMODULES = ("blocks", "chip", "generate", "pipeline", "reference", "text")
# Not in `dir`, or `help(fuseplan)` would fail without the extras.
_SUBMODULES_WITH_EXTRAS = ("gym", "testing")

__version__: str

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuseplan import blocks as blocks
    from fuseplan import chip as chip
    from fuseplan import generate as generate
    from fuseplan import gym as gym
    from fuseplan import pipeline as pipeline
    from fuseplan import reference as reference
    from fuseplan import testing as testing
    from fuseplan import text as text
    from fuseplan._contest.editor import *
    from fuseplan._contest.explain import *
    from fuseplan._contest.graphs import *
    from fuseplan._contest.importer import *
    from fuseplan._contest.models import *
    from fuseplan._contest.search import *
    from fuseplan._contest.simulate import *
    from fuseplan._contest.stepper import *
    from fuseplan._contest.sweep import *
    from fuseplan._values.errors import *
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    del TYPE_CHECKING
    __all__ = sorted(_HOMES)

    _loading = _RLock()

    def _load(module: str) -> object:
        # Threads that enter one package by different modules can each wait for the other's import,
        # and Python 3.14 then fails one. This wait is bounded, since Python cannot see it as it
        # looks for such circles.
        is_held = _loading.acquire(timeout=10)
        try:
            return _import_module(f"fuseplan.{module}")
        finally:
            if is_held:
                _loading.release()

    def __getattr__(name: str) -> object:
        if name in (*_SUBMODULES, *_SUBMODULES_WITH_EXTRAS, "_native"):
            return _load(name)
        if name == "__version__":
            return __getattr__("_native").VERSION
        if name not in _HOMES:
            raise AttributeError(f"module 'fuseplan' has no attribute {name!r}")
        globals()[name] = getattr(_load(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_SUBMODULES})


# Pickles of release 0.1.0 name these modules, whose classes are all found here.
_HOMES["FrozenDict"] = "_values.frozen"
for _package, _modules in {
    "_base": "errors frozen graph models packed schedule subgraph",
    "_builder": "builder candidate",
    "_explain": "comparison explanation fusion records",
    "_frontend": "builder onnx_import profile",
    "_search": "solution",
    "_sweep": "result",
}.items():
    for _module in ("", *_modules.split()):
        _sys.modules[f"fuseplan.{_package}.{_module}".rstrip(".")] = _sys.modules[__name__]
