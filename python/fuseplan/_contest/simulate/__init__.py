"""Pricing whole schedules, one at a time, in batches or from genomes."""

from fuseplan._contest.simulate.evaluation import evaluate, evaluate_batch
from fuseplan._contest.simulate.packed import PackedSchedules, pack
from fuseplan._contest.simulate.partitions import PartitionResult, evaluate_partitions

__all__ = [
    "PackedSchedules",
    "PartitionResult",
    "evaluate",
    "evaluate_batch",
    "evaluate_partitions",
    "pack",
]
