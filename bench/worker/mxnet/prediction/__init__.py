"""Predicts in each of MXNet's modes, and exports a model to int8 and to ONNX."""
