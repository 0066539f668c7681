"""The work of `convert` and `record`. It is done on this machine, on a CPU, and leaves no result folder."""
