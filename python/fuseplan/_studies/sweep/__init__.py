"""Solving one graph over a grid of hardware."""

from fuseplan._studies.errors import SweepError, SweepInterrupted
from fuseplan._studies.sweep.point import SweepPoint
from fuseplan._studies.sweep.result import SweepResult
from fuseplan._studies.sweep.run import sweep

__all__ = ["SweepError", "SweepInterrupted", "SweepPoint", "SweepResult", "sweep"]
