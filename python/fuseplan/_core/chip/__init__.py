"""Workloads, chips, mappings and costs as values, and their files."""
