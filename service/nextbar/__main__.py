"""Lets `python -m nextbar` stand for the command."""

from nextbar.cli import main

main()
