"""Demonstrates a model layer by layer, and compares a port with that demonstration."""
