"""A kernel as a loop nest."""

from fuseplan._core.chip.mapping import node_line as node_line
