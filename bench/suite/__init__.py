"""Suite files and flags, turned into validated, immutable plans."""
