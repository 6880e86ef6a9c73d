"""Where a schedule's time and memory go, and why two ops are not fused."""
