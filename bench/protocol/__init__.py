"""The plain data that a match and its runs exchange."""
