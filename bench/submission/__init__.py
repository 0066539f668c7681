"""Runs a suite through Ray Jobs. The job prints each record as it is made, and the client saves it."""
