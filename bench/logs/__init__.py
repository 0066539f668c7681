"""Other programs' training logs, turned into series."""
