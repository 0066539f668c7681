"""Audits, scores and hands over the variants of a workload whose steps are predictions."""
