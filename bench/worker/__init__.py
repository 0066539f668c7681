"""What runs in the interpreter that trains. It needs only Python 3.8, NumPy and one framework.

matchbench need not be installed there: the slot runs `start.py` by its path. Requests come over a socket, and data as
arrays on the node's disk. A run's process is discarded after any error, because MXNet's arrays then read as zeros.

A back end describes each operator by traits, such as `underflows`, and each error by flags, such as `mixed_types`. So
the match and the diagnosis never look at an operator's name or an error's text.
"""
