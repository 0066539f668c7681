"""Measures matchbench itself on this machine's CPU. docs/performance.md explains each figure."""
