"""The cost model in plain Python, played one step at a time.

It shares no logic with the Rust simulator, so each can check the other. To read it, follow the
cost model: `_subgraph` (roles, grid and tile ops), `_legality`, and `_steps` (slices and jobs,
latency and working set). `_schedule` puts them together.
"""

from fuseplan.reference._schedule import MAX_STEPS, evaluate

__all__ = ["MAX_STEPS", "evaluate"]
