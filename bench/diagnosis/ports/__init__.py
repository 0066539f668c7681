"""Proposes how a port's weights are paired, and words its differences."""
