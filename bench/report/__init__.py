"""Tables and verdicts for the terminal, CSV and HTML."""
