"""Where a mapping's time, traffic and room go, and why two ops are not fused."""
