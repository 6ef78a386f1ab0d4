"""`python -m mpharness`."""

from mpharness.cli.main import program

program()
