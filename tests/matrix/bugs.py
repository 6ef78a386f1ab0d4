"""The only failures that `make matrix` accepts."""

from mpharness.spec import known_bugs

KNOWN_BUGS = tuple(bug for bug in known_bugs.KNOWN_BUGS if bug.program)
"""The known bugs that have a program. The others need a GPU, or fail no plain run."""


def list_of_bugs(folder, version, sparing=None):
    """Write the patterns of a release's bugs to a file, but for the bug of one issue, and return its path."""
    bugs = [bug for bug in KNOWN_BUGS if version in bug.versions and not bug.settings]
    path = folder / "known.txt"
    path.write_text(
        "\n".join(each for bug in bugs if not sparing or bug.issue != sparing for each in bug.calls)
    )
    return path
