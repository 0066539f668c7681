"""Workloads whose steps are predictions."""
