"""Conducts one match: processes, turns, audit and replay."""
