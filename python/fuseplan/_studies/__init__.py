"""Sweeping any solver over a grid of hardware: executors, resuming and plots."""
