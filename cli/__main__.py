"""Runs the command as `python -m sketchpair_cli`."""

from . import main

main(prog_name="sketchpair")
