"""Statistics, comparison and history, on pandas."""
