"""Files to arrays, and the order in which their rows train."""
