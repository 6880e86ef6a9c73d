"""Mapping one workload over a grid of chips."""

from fuseplan._studies.size.point import SizePoint
from fuseplan._studies.size.result import SizeResult
from fuseplan._studies.size.run import size

__all__ = ["SizePoint", "SizeResult", "size"]
