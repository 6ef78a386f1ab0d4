"""Puts the run and its findings into words, for every view."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mpharness.report.tally import Findings, Tally
from mpharness.report.words import BYTES, amount, duration, listed, several
from mpharness.spec.findings import Finding
from mpharness.spec.records import Curve, Start


def library(start: Start | None) -> str:
    return f"{start.backend.name} {start.backend.version}".strip() if start else "no library was started"


def layout(start: Start) -> str:
    """Return how many ranks, processes and nodes a run has."""
    if start.job == "campaign":
        return several(start.planned, "job")
    nodes = f" on {start.nodes:,} nodes" if start.nodes > 1 else ""
    return f"{several(start.ranks, 'rank')} in {several(start.processes, 'process', 'processes')}{nodes}"


def outcome(tally: Tally) -> str:
    """Return the counts that are not zero, and the time."""
    counts = tally.counts.items()
    names = {"not_run": "not run", "expected": "failed as expected"}
    if tally.comparison:
        names |= {"failed": "failed anew", "expected": "failed before too"}
    parts = [f"{number:,} {names.get(name, name)}" for name, number in counts if number or name == "passed"]
    if tally.comparison:
        changes = {"fixed": tally.comparison.fixed, "no longer ran": tally.comparison.no_longer_ran}
        parts += [f"{len(cases):,} {name}" for name, cases in changes.items() if cases]
    if tally.failures.count and not tally.totals["failed"]:
        parts.append(several(tally.failures.count, "finding"))
    if tally.notes.count:
        parts.append(several(tally.notes.count, "note") + (" (--strict)" if tally.strict else ""))
    return f"{', '.join(parts)} in {duration(tally.seconds)}"


def how_many(tally: Tally, findings: Findings, some: Sequence[Finding], cases: int = 0) -> str:
    """Return words such as "57 cases failed" for some of these findings, or for so many `cases`."""
    cases = cases or len({finding.case or id(finding) for finding in some})
    if not all(finding.case for finding in some):
        return several(cases, "note" if findings is tally.notes else "failure")
    if findings is tally.notes:
        return f"Note on {several(cases, 'case')}"
    if findings is tally.expected:
        return f"{several(cases, 'case')} failed {'before too' if tally.comparison else 'as expected'}"
    return f"{several(cases, 'case')} failed{' anew' if tally.comparison else ''}"


def changes(tally: Tally, most: int) -> list[str]:
    """Return how the run differs from what was expected, or from the old run, apart from its failures."""
    source = tally.comparison or tally.patterns
    return source.sentences(most) if source else []


def expected_reasons(tally: Tally) -> list[tuple[str, int]]:
    """Return the reasons for which failures were expected, each with its number of cases."""
    score = tally.score
    return Counter(
        why for case, why in score.expected.items() if score.failed_as_expected(case)
    ).most_common()


def caveat(tally: Tally, *, quote_refusals: bool = True) -> str:
    """Return why the run is no pass, or is not whole, where no finding says so."""
    if tally.verdict == "nothing-checked":
        return f"Nothing was checked: {_why_nothing(tally)}."
    sentences = [f"A part of the run was refused: {message.rstrip('.')}." for message in tally.refusals[:5]]
    if sentences and not quote_refusals:
        sentences = ["A part of the run was refused."]
    if tally.score.lost_cases and not tally.comparison:  # A comparison says what no longer ran.
        sentences.append(
            "An expected failure ended the processes, and kept other cases from a result. "
            "Start the job with --np, which goes on in fresh processes, or --disable its cases."
        )
    if tally.cut_off:
        which = "The journal" if tally.runs == 1 else "One of the joined journals"
        sentences.append(f"{which} has no end: the run was killed, or is still going.")
    elif tally.verdict == "interrupted":
        sentences.append("The run was interrupted before its end.")
    return " ".join(sentences)


def _why_nothing(tally: Tally) -> str:
    if tally.score.lost_cases:
        return "a known failure ended the processes before any case had passed"
    if tally.empty:
        return "no case that ran had an element that could be wrong. Choose a count above 0"
    return "every case was skipped or disabled" if tally.reported else "no case was selected"


def place(finding: Finding) -> str:
    """Return the rank, host and GPU, and the other ranks that share the finding."""
    gpu = finding.gpu and (finding.gpu if "GPU" in finding.gpu.split() else f"GPU {finding.gpu}")
    rank = None if finding.rank is None else f"rank {finding.rank}"
    text = ", ".join(filter(None, (" on ".join(filter(None, (rank, finding.host))), gpu)))
    others = [rank for rank in finding.ranks if rank != finding.rank]
    more = max(finding.rank_count - 1, len(others))
    if others:
        return f"{text}; also {'rank' if more == 1 else 'ranks'} {listed(others, 8, more)}"
    return f"{text}; also {several(more, 'more rank')}" if more else text


def values(finding: Finding) -> str:
    """Return the first wrong element, and how many there are."""
    first = []
    if finding.expected is not None:
        first.append(f"expected {finding.expected}")
    if finding.actual is not None:
        first.append(f"got {finding.actual}")
    text = ("" if finding.index is None else f"[{finding.index}] ") + ", ".join(first)
    total = "" if finding.checked is None else f" of {finding.checked}"
    wrong = "" if finding.wrong is None else f"{finding.wrong}{total} {'differ' if finding.note else 'wrong'}"
    return "; ".join(filter(None, (text.strip(), wrong)))


def facts(finding: Finding, tally: Tally) -> list[tuple[str, str]]:
    """Return labelled texts that are enough to file a bug from."""
    shrunk = tally.shrunk.get(finding.case or "")
    smaller = shrunk and shrunk.smallest != finding.case
    repeats = ""
    if shrunk and shrunk.replays:
        repeats = f"fails in {shrunk.replays_failed} of {several(shrunk.replays, 'replay')}"
    lines = (
        ("case", finding.case),
        ("where", place(finding)),
        ("what", finding.message),
        ("first", values(finding)),
        ("detail", finding.detail.strip("\n")),
        ("shrunk", shrunk.smallest if shrunk and smaller else None),
        ("program", "\n".join(shrunk.program) if shrunk else None),
        ("repeats", repeats),
        ("replay", tally.replay(finding)),
    )
    return [(label, text) for label, text in lines if text]


def fact_lines(finding: Finding, tally: Tally) -> list[str]:
    """Return the facts of a finding as lines, with the labels in a column of their own."""
    return [
        f"{'' if number else label:8}{line}"
        for label, text in facts(finding, tally)
        for number, line in enumerate(text.split("\n"))
    ]


def _scopes(scopes: Iterable[str]) -> str:
    """Return the scopes joined, as in "sum of int8, uint8; prod of int8"."""
    by_op: dict[str, list[str]] = {}
    for scope in scopes:
        op, of, rest = scope.rpartition(" of ")
        by_op.setdefault(op + of, []).append(rest)
    return "; ".join(op + listed(by_op[op], 26) for op in sorted(by_op))


def profile(tally: Tally) -> list[tuple[str, str]]:
    """Return each topic with one of its behaviours, and where that was seen."""
    return [
        (topic, f"{behaviour} ({_scopes(scopes)})" if scopes else behaviour)
        for topic, behaviours in tally.profile.items()
        for behaviour, scopes in behaviours.items()
    ]


def smallest_leak(curve: Curve) -> str:
    if curve.unit in BYTES:
        return f"{amount(curve.smallest_seen)} a cycle"
    if 0 < curve.smallest_seen < 1:
        return f"1 in {1 / curve.smallest_seen:.3g} cycles"
    return f"{curve.smallest_seen:g} a cycle"


def growth(curve: Curve) -> str:
    if not curve.growth:
        return "flat"
    return f"{'+' if curve.growth > 0 else ''}{amount(curve.growth, curve.unit)} a cycle"
