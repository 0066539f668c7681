"""Slots, placement, retries and jobs. The only importer of Ray."""
