"""`python -m tailrace`."""

from .tools.cli.main import main

main(prog_name="tailrace")
