"""Evidence to findings: plain functions on plain data."""
