"""`python -m fimjob` is the `fimjob` command."""

from fimjob.cli import main

main()
