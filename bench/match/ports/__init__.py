"""Pairs a PyTorch port with its MXNet original, and audits it layer by layer."""
