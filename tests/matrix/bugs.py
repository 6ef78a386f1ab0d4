"""The only failures that `make matrix` accepts."""

from mpharness.spec import known_bugs

KNOWN_BUGS = tuple(bug for bug in known_bugs.KNOWN_BUGS if bug.program)
"""The known bugs that have a program. The others need a GPU, or fail no plain run."""
