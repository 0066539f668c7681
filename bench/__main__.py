"""`python -m bench` is the `matchbench` command."""

from bench.cli.main import main

main()
