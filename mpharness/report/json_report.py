"""Writes the JSON report. Within a format, keys are only added."""

from collections.abc import Iterator
from typing import Any, TextIO

from msgspec.structs import asdict

from mpharness.report import describe
from mpharness.report.journal import FORMAT, to_json
from mpharness.report.tally import Findings, Tally
from mpharness.spec.findings import Finding


def write_json(file: TextIO, tally: Tally) -> None:
    """Write the JSON report of a run."""
    write_object(file, _report(tally))


def write_object(file: TextIO, report: dict[str, Any]) -> None:
    """Write one key a line, and one line for each entry of a list, so that grep and diff are of use too."""
    for number, (key, value) in enumerate(report.items()):
        file.write(f"{',' if number else '{'}\n  {to_json(key)}: ")
        if isinstance(value, list | Iterator):
            file.write("[")
            separator = ""
            for entry in value:
                file.write(f"{separator}\n    {to_json(entry)}")
                separator = ","
            file.write("\n  ]" if separator else "]")
        else:
            file.write(to_json(value))
    file.write("\n}\n")


def _report(tally: Tally) -> dict[str, Any]:
    failures, notes = tally.failures, tally.notes
    report = {
        "format": FORMAT,
        "verdict": tally.verdict,
        **_start(tally),
        "seconds": round(tally.seconds, 3),
        "counts": tally.counts,
        "calls": tally.calls,
        "refusals": tally.refusals,
        "causes": _causes(tally, failures),
        "findings": (_finding(tally, finding) for finding in failures.kept),
        "findings_left_out": failures.count - len(failures.kept),
        "note_causes": _causes(tally, notes),
        "notes": (_finding(tally, note) for note in notes.kept),
        "notes_left_out": notes.count - len(notes.kept),
        **{outcome: dict(reasons.most_common()) for outcome, reasons in tally.reasons.items()},
        "grid": _grid(tally),
        "profile": [
            {"topic": topic, "behaviour": behaviour, "scopes": list(scopes)}
            for topic, behaviours in tally.profile.items()
            for behaviour, scopes in behaviours.items()
        ],
        "curves": tally.curves,
        "links": (
            dict(zip(("source", "target", "gbps", "wrong"), link, strict=True)) for link in tally.links
        ),
        "timings": tally.timings,
    }
    if "expected" in tally.totals:
        report["expected"] = dict(describe.expected_reasons(tally))
        report["expected_causes"] = _causes(tally, tally.expected)
        report["expected_findings"] = (_finding(tally, finding) for finding in tally.expected.kept)
    if use := tally.patterns:
        report |= {
            "now_pass": use.now_pass,
            "unneeded_patterns": use.unneeded,
            "unmatched_patterns": use.unmatched,
        }
    if comparison := tally.comparison:
        report["failed_anew"] = list(dict.fromkeys(found.case for found in failures.kept if found.case))
        report["fixed"] = comparison.fixed
        report["no_longer_ran"] = (
            {"case": case, "reason": why} for case, why in comparison.no_longer_ran.items()
        )
    for name, table in tally.tables.items():
        rows = [dict(zip(table.columns, row, strict=False)) for row in table.rows]
        report[f"{name}_table" if name in report else name] = rows
    return report


def _start(tally: Tally) -> dict[str, Any]:
    if not tally.start:
        backend = dict.fromkeys(("name", "version", "library"))
        return {"backend": backend, "processes": None, "ranks": None, "seed": None}
    fields = {**asdict(tally.start), "strict": tally.strict, "planned": tally.planned}
    del fields["part"], fields["deferred"], fields["start_ups"]
    return fields


def _finding(tally: Tally, finding: Finding) -> dict[str, Any]:
    fields = {**vars(finding), "replay": tally.replay(finding)}
    if shrunk := tally.shrunk.get(finding.case or ""):
        fields |= {"smallest": shrunk.smallest, "original_replay": tally.original_replay(finding)}
        fields |= {
            "program": shrunk.program,
            "replays": shrunk.replays,
            "replays_failed": shrunk.replays_failed,
        }
    return fields


def _causes(tally: Tally, findings: Findings) -> Iterator[dict[str, Any]]:
    for cause in findings.causes:
        example = tally.example(cause)
        yield {
            "kind": cause.first.kind,
            "cause": cause.first.cause,
            "count": cause.count,
            "shared": tally.shared(cause),
            "case": example.case,
            "replay": tally.replay(example),
            "known_bugs": [
                {
                    "what": bug.what,
                    "issue": bug.issue or None,
                    "fixed_by": bug.fixed_by or None,
                    "count": bug.cases,
                }
                for bug in tally.known_bugs(cause)
            ],
            "symptoms": [
                {
                    "kind": each.first.kind,
                    "cause": each.first.cause,
                    "count": each.cases,
                    "guess": each.guess,
                    "case": each.first.case,
                }
                for each in cause.symptoms
            ],
        }


def _grid(tally: Tally) -> Iterator[dict[str, Any]]:
    collectives, dtypes = tally.axes(*tally.totals)
    for collective in collectives:
        for dtype in dtypes:
            counts = {outcome: tally.cells[outcome][collective, dtype] for outcome in tally.totals}
            if any(counts.values()):
                yield {"collective": collective, "dtype": dtype, **counts}
