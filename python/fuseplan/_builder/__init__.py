"""Building a schedule one action at a time, for your own search loop."""

from fuseplan._builder.builder import ScheduleBuilder
from fuseplan._builder.candidate import Candidate

__all__ = ["Candidate", "ScheduleBuilder"]
