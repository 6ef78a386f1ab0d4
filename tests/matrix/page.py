"""Writes the tables of docs/known-bugs.md from the package's known bugs: `python -m tests.matrix.page`."""

import re
from importlib import import_module

from mpharness.report.words import amount
from tests.jobs import ROOT

PAGE = ROOT / "docs/known-bugs.md"

_TABLE = re.compile(r"(<!-- Made from mpharness/spec/known_bugs/(\w+)\.py -->\n\n)(?:\|.*\n)*")
_COLUMNS = ("Version", "What happens", "Found as", "Pattern", "Fixed by", "Program")
_MOST_SHOWN = 4
_FOUND_AS = {"wrong-value": "failure", "overrun": "failure", "error": "failure"}


def with_current_tables(text):
    """Return the page with each marked table made anew."""

    def table(match):
        bugs = import_module(f"mpharness.spec.known_bugs.{match[2]}").BUGS
        head, *rows = (f"| {' | '.join(cells)} |\n" for cells in (_COLUMNS, *map(_cells, bugs)))
        return "".join([match[1], head, "|---" * len(_COLUMNS) + "|\n", *rows])

    return _TABLE.sub(table, text)


def _cells(bug):
    where = ", ".join(bug.versions)
    if bug.settings:
        where += f", with {_spelt(bug.settings)}"
    what = f"{bug.what} ({bug.issue})" if bug.issue else bug.what
    found_as = (
        bug.found_as or ", ".join(dict.fromkeys(_FOUND_AS.get(kind, kind) for kind in bug.kinds)).capitalize()
    )
    patterns = ", ".join(f"`{pattern}`" for pattern in bug.calls)
    if len(bug.calls) > _MOST_SHOWN:
        patterns = f"<details><summary>{len(bug.calls)} patterns</summary>{patterns}</details>"
    if bug.fewest_bytes:
        patterns += f", from {amount(bug.fewest_bytes)}"
    program = f"`{bug.program}`" if bug.program else ""
    if bug.program_settings:
        program += f", also with {_spelt(bug.program_settings)}"
    return where, what, found_as, patterns, bug.fixed_by, program


def _spelt(settings):
    return " and ".join(f"`{name}={value}`" for name, value in settings.items())


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
