"""What is printed when a run is over. Its length is bounded, and its last line is the verdict."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from mpharness.report import describe
from mpharness.report.causes import Cause
from mpharness.report.console import WIDTH, ConsoleLine, StyledLine, Tone
from mpharness.report.tally import Findings, Tally
from mpharness.report.words import cell, listed, several
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.findings import FATAL, Finding
from mpharness.spec.records import Table

_CAUSES_IN_FULL, _CAUSES, _REASONS, _ROWS, _FINDING_LINES, _MATRIX = 6, 20, 6, 200, 120, 12
_BRIEF_LINES, _SYMPTOMS, _SHORT_FINDING_LINES = 5, 5, 16
_PADDED = 72
"""No column is padded to more than this, since one program's id can be hundreds of characters long."""
_LACKS, _LACKS_NAMED = ("the backend has no ", "the backend lacks the feature "), 4
_FAMILIES = ("int", "uint", "float8", "float", "C signed", "C unsigned", "")


def summary(tally: Tally, *, live: bool, verbosity: int = 0) -> Iterator[ConsoleLine]:
    """Yield the lines of the summary. A `live` run prints its refusals on standard error instead."""
    sections: list[Iterable[ConsoleLine]] = []
    if verbosity > 0:
        sections += [_grid(tally), _reasons(tally, "skipped"), _reasons(tally, "disabled"), _profile(tally)]
    if verbosity >= 0:
        sections += [*(_table(table, verbosity) for table in tally.tables.values()), _links(tally)]
    if verbosity > 0 or (verbosity == 0 and any(curve.leaks for curve in tally.curves)):
        sections.append(_leaks(tally))
    if verbosity > 0 or tally.strict:
        sections.append(_causes(tally, tally.notes, "warn", verbosity))
    if verbosity > 0:
        sections.append(_causes(tally, tally.expected, "warn", verbosity))
    sections.append(_causes(tally, tally.failures, "bad", verbosity))
    if verbosity > 0:
        sections.append([*_expected(tally), *describe.changes(tally, _ROWS)])
    elif verbosity == 0:
        sections.append(_in_brief(tally))
    blank = verbosity >= 0
    for section in sections:
        if lines := list(section):
            yield from ("", *lines) if blank else lines
            blank = True
    if verbosity > 0 or (blank and tally.verdict != "pass"):
        yield ""
    if caveat := describe.caveat(tally, quote_refusals=not live):
        yield caveat
    verdict = tally.verdict
    ranks = f", {several(tally.start.ranks, 'rank')}" if tally.start and tally.start.ranks else ""
    text = f"{verdict.upper()}: {describe.library(tally.start)}{ranks}: {describe.outcome(tally)}"
    yield StyledLine(text, "good" if verdict == "pass" else "bad")


def _in_brief(tally: Tally) -> list[ConsoleLine]:
    """Return five lines at most, on what was not tested here and on what was expected."""
    lines = [*_not_tested(tally), *_expected(tally)]
    if tally.curves and not any(curve.leaks for curve in tally.curves):
        cycles = {curve.cycle for curve in tally.curves}
        lines.append(f"Leak check: nothing grows in {several(len(cycles), 'life cycle')}")
    lines += describe.changes(tally, 3)
    if len(lines) > _BRIEF_LINES:
        lines[_BRIEF_LINES - 1 :] = [". ".join(lines[_BRIEF_LINES - 1 :])]
    return list(lines)


def _not_tested(tally: Tally) -> Iterator[str]:
    """Yield a line with the commonest reasons for skipping, after those for which cases were set aside."""
    reasons = _with_lacks_joined(tally.reasons["skipped"]).most_common()
    reasons.sort(key=lambda entry: not entry[0].startswith("set aside"))
    if reasons and not tally.comparison:  # A comparison says what no longer ran.
        yield f"Not tested here: {_commonest(reasons)}"


def _with_lacks_joined(reasons: Counter[str]) -> Counter[str]:
    """Return the reasons, with one for all that differ only in what the backend lacks."""
    alike: dict[str, list[str]] = {}
    for reason, _ in reasons.most_common():
        start = reason.rpartition(" ")[0] if reason.startswith(_LACKS) else reason
        alike.setdefault(start, []).append(reason)
    joined: Counter[str] = Counter()
    for first, *others in alike.values():
        names = [first, *(other.rpartition(" ")[2] for other in others)]
        joined[listed(names, _LACKS_NAMED)] = sum(reasons[reason] for reason in (first, *others))
    return joined


def _expected(tally: Tally) -> Iterator[str]:
    if (reasons := describe.expected_reasons(tally)) and not tally.comparison:
        yield f"Failed as expected: {_commonest(reasons)}"


def _commonest(reasons: Sequence[tuple[str, int]]) -> str:
    """Return the first few reasons, each with its number of cases, as one line."""
    parts = [f"{' '.join(reason.split())} ({number:,})" for reason, number in reasons[:3]]
    if rest := len(reasons) - len(parts):
        parts.append(f"{several(rest, 'other reason')}, which -v lists")
    return "; ".join(parts)


def _aligned(rows: Sequence[Sequence[object]], most: int = _ROWS) -> Iterator[str]:
    cells = [[cell(value).replace("\n", " ") for value in row] for row in rows[: most + 1]]
    widths = [max(len(row[at]) for row in cells if at < len(row)) for at in range(max(map(len, cells)))]
    for row in cells:
        yield "  " + "  ".join(
            text.ljust(min(width, _PADDED)) for text, width in zip(row, widths, strict=False)
        )
    if len(rows) > len(cells):
        yield f"  and {several(len(rows) - len(cells), 'more row')}"


def _table(table: Table, verbosity: int) -> list[ConsoleLine]:
    brief = table.name == "soak_failures" and verbosity <= 0  # The entries tell of the same failures.
    rows = _aligned([table.columns, *table.rows], _BRIEF_LINES if brief else _ROWS)
    return [StyledLine(table.title, "title"), *rows]


def _wrapped(head: str, text: str) -> list[str]:
    indent = " " * min(len(head), WIDTH // 2)
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=head,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _column(name: str) -> tuple[int, str]:
    """Return a dtype's family, and its short label within that."""
    dtype = DTYPES[name]
    if not dtype.common:
        return 6, "+"
    if name.startswith("MPI_"):
        words = [word for word in name.split("_")[1:] if "SIGNED" not in word] or ["INT"]
        return 4 + (dtype.kind == "unsigned"), "".join(word[0] for word in words).lower()
    if dtype.kind != "float":
        return int(dtype.kind == "unsigned"), str(8 * dtype.width)
    if dtype.width == 1:
        return 2, name.removeprefix("float8_")[:2] + ("z" if name.endswith("z") else "")
    return 3, name.replace("float", "")


def _mark(passed: int, failed: int, expected: int) -> str:
    if failed or expected:
        return "F" if failed else "x"
    return "." if passed else " "


def _grid(tally: Tally) -> Iterator[ConsoleLine]:
    """Yield a row for each collective, with a mark for each dtype."""
    collectives, dtypes = tally.axes("passed", "failed", "expected")
    if not collectives or tally.timings:
        return
    passed, failed, expected = (tally.cells[outcome] for outcome in ("passed", "failed", "expected"))
    left = max(map(len, collectives))
    rows = [name.ljust(left) for name in ("", "", *collectives)]
    for family, members in groupby(sorted(dtypes, key=lambda d: _column(d)[0]), lambda d: _column(d)[0]):
        columns = [(label, list(some)) for label, some in groupby(members, lambda d: _column(d)[1])]
        block = [_FAMILIES[family], " ".join(label for label, _ in columns)]
        for name in collectives:
            marks = []
            for label, some in columns:
                mark = _mark(*(sum(cells[name, d] for d in some) for cells in (passed, failed, expected)))
                marks.append(mark.rjust(len(label)))
            block.append(" ".join(marks))
        width = max(map(len, block))
        rows = [f"{row}  {part:{width}}" for row, part in zip(rows, block, strict=True)]
    totals = [
        sum(passed[name, d] + failed[name, d] + expected[name, d] for d in dtypes) for name in collectives
    ]
    yield rows[0]
    yield f"{rows[1]}  cases"
    for name, row, total in zip(collectives, rows[2:], totals, strict=True):
        text = f"{row} {total:6}"
        yield StyledLine(text, "bad") if any(failed[name, dtype] for dtype in dtypes) else text
    c_types = "; c s i l ll: char to long long" if any(d.startswith("MPI_") for d in dtypes) else ""
    x = "; x as expected" if expected else ""
    yield f"{'':{left}}  (. all passed; F some failed{x}; blank: none ran{c_types})"
    if not all(DTYPES[dtype].common for dtype in dtypes):
        yield f"{'':{left}}  (+: bool, byte, complex, long double, and MPI's pairs)"


def _reasons(tally: Tally, outcome: str) -> Iterator[ConsoleLine]:
    """Yield the commonest reasons, and all those for which cases were set aside after failures."""
    if not tally.totals[outcome]:
        return
    yield StyledLine(outcome.capitalize(), "title")
    reasons, rest = tally.reasons[outcome].most_common(), []
    for position, (reason, number) in enumerate(reasons):
        if position < _REASONS or len(reasons) == _REASONS + 1 or reason.startswith("set aside"):
            yield f"  {number:7,}  {reason}"
        else:
            rest.append(number)
    if rest:
        yield f"  {sum(rest):7,}  for {several(len(rest), 'other reason')}"


def _profile(tally: Tally) -> Iterator[ConsoleLine]:
    if entries := describe.profile(tally)[:_ROWS]:
        yield StyledLine("Profile: what the library does where it promises nothing", "title")
        width = max(len(topic) for topic, _ in entries)
        for topic, behaviours in groupby(entries, lambda entry: entry[0]):
            for number, (_, text) in enumerate(behaviours):
                yield from _wrapped(f"  {'' if number else topic:{width}}  ", text)


def _leaks(tally: Tally) -> Iterator[ConsoleLine]:
    if tally.curves:
        yield StyledLine("Leak check", "title")
    cycles = list(dict.fromkeys(curve.cycle for curve in tally.curves))[:_ROWS]
    for cycle in cycles:
        curves = [curve for curve in tally.curves if curve.cycle == cycle]
        repeats = max((curve.samples[-1][0] for curve in curves if curve.samples), default=0)
        leaks = [curve for curve in curves if curve.leaks]
        yield f"  {cycle}, {several(repeats, 'cycle')}: {'' if leaks else 'nothing grows'}"
        for curve in leaks:
            yield StyledLine(
                f"    {curve.resource} leaks on rank {curve.rank}: {describe.growth(curve)}", "bad"
            )
        alike: dict[str, list[str]] = {}
        for curve in curves:
            alike.setdefault(describe.smallest_leak(curve), []).append(curve.resource)
        seen = "; ".join(f"{smallest} ({listed(resources, 12)})" for smallest, resources in alike.items())
        yield from _wrapped("    ", f"would have seen {seen}")


def _links(tally: Tally) -> Iterator[ConsoleLine]:
    if not tally.links:
        return
    speeds = sorted(link[2] for link in tally.links)
    spread = f"{speeds[0]:.3g} to {speeds[-1]:.3g} GB/s, median {speeds[len(speeds) // 2]:.3g}"
    yield StyledLine(f"{several(len(speeds), 'link')}: {spread}", "title")
    ranks = sorted({rank for link in tally.links for rank in link[:2]})
    if len(ranks) <= _MATRIX:
        text = {(a, b): f"{speed:.3g}{'!' if wrong else ''}" for a, b, speed, wrong in tally.links}
        rows = [(source, *(text.get((source, target)) for target in ranks)) for source in ranks]
        yield from _aligned([("from\\to", *ranks), *rows])
        if any(link[3] for link in tally.links):
            yield "  (! wrong data)"
    else:
        worst = sorted(tally.links, key=lambda link: (-link[3], link[2]))[:_MATRIX]
        yield "  the worst:"
        yield from _aligned([("from", "to", "GB/s", "wrong"), *worst])


def finding_lines(finding: Finding, tally: Tally, most: int = _FINDING_LINES) -> list[str]:
    """Return a finding as indented lines, with the middle of a very long one left out."""
    lines = [f"  {line}" for line in describe.fact_lines(finding, tally)]
    if len(lines) > most:
        half = most // 2
        lines[half:-half] = [f"{'':10}... {several(len(lines) - 2 * half, 'more line')} in the reports"]
    return lines


def _causes(tally: Tally, findings: Findings, tone: Tone, verbosity: int) -> Iterator[ConsoleLine]:
    causes = findings.causes
    for number, cause in enumerate(causes[:_CAUSES]):
        if 0 < number <= _CAUSES_IN_FULL:
            yield ""
        heading = f"{describe.how_many(tally, findings, cause.findings, cause.count)}, {cause.title}"
        if number < _CAUSES_IN_FULL:
            yield StyledLine(heading, tone)
            yield from _entry(tally, cause, verbosity)
        else:
            example = tally.example(cause)
            yield f"{heading}: {example.case or example.message}"
    if rest := causes[_CAUSES:]:
        yield f"and {sum(cause.count for cause in rest):,} more with {several(len(rest), 'other cause')}"


def cause_lines(tally: Tally, cause: Cause, verbosity: int = 0) -> Iterator[str]:
    """Yield what the cases of a cause share, its symptoms, and the known bugs that it matches."""
    if shared := tally.shared(cause):
        separator = "; " if any("," in phrase for phrase in shared) else ", "
        yield from _wrapped("  shared  ", separator.join(shared))
    if len(cause.symptoms) > 1:
        shown = cause.symptoms[: _CAUSES if verbosity > 0 else _SYMPTOMS]
        for number, symptom in enumerate(shown):
            yield f"  {'' if number else 'seen as':8}{symptom.title} ({several(symptom.cases, 'case')})"
        if rest := len(cause.symptoms) - len(shown):
            yield f"{'':10}and {several(rest, 'rarer symptom')}"
    for match in tally.known_bugs(cause)[:3]:
        yield from _wrapped("  known   ", match.sentence(cause.count))


def _entry(tally: Tally, cause: Cause, verbosity: int) -> Iterator[str]:
    """Yield the lines on a cause as a whole, one example in full, and a few more by name."""
    yield from cause_lines(tally, cause, verbosity)
    example = tally.example(cause)
    in_full = verbosity > 0 or (example.kind in FATAL and not example.detail.startswith("Traceback"))
    yield from finding_lines(example, tally, _FINDING_LINES if in_full else _SHORT_FINDING_LINES)
    others = [
        other for other in cause.examples if other is not example and (other.case or "") != example.case
    ]
    for other in others[:3]:
        yield f"  also    {other.case or other.message}"
    if cause.count > 4:
        yield f"          and {cause.count - 4:,} more"
