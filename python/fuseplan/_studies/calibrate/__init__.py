"""Fitting a chip's overheads and efficiencies to measured latencies."""
