"""`mpharness links`: every pair of ranks exchanges data, disjoint pairs at the same time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from mpharness.run.batch import Batch, Item, run_batch
from mpharness.run.context import CaseContext
from mpharness.run.harness import Harness
from mpharness.run.runner import records_of
from mpharness.run.trial import Trial
from mpharness.spec.cases import Case
from mpharness.spec.collectives import partner
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import RANKS_KEPT, Finding
from mpharness.spec.limits import fitted
from mpharness.spec.records import Links, Record
from mpharness.tools.bad_links import Culprit, Link, blame
from mpharness.tools.timing import stopwatch

MOST_RANKS = 4096
_REPEATS = 4
_RETRIES = 2
"""A round with a slow link is timed again so many times, since a busy machine slows any link now and then."""
_SLOW = 1 / 4
"""A link is slow below this share of the median among its like: those within a node, or between nodes."""
_LINKS_KEPT = 64 * 63
_CULPRITS_KEPT = 100
_FINDINGS_EACH_ROUND = 16


@dataclass(frozen=True, kw_only=True)
class LinkOptions:
    """The options of `mpharness links` that the main job lacks."""

    size: int
    min_bandwidth: float | None


class _Received(NamedTuple):
    """What some ranks received in one round."""

    links: dict[int, tuple[float, int]]
    """It gives GB/s and the number of wrong elements, by receiving rank."""
    findings: list[Finding]


def links(harness: Harness, options: LinkOptions) -> Iterator[Record]:
    """Yield the outcome of each round of pairs, then the links' speeds and what is wrong with them."""
    if "sendrecv" not in harness.contract.collectives:
        raise UsageError("links needs a backend that has sendrecv")
    if harness.size > MOST_RANKS:
        raise UsageError(f"links takes at most {MOST_RANKS:,} ranks. Run it on parts of the cluster")
    dtype = min(harness.contract.dtypes, key=lambda name: DTYPES[name].width)
    count = max(1, options.size // DTYPES[dtype].width)
    numbers = range(1, harness.size + 1) if harness.size > 1 else ()
    rounds = [Case("sendrecv", None, dtype, count, root=number) for number in numbers]
    rounds = [fitted(case, harness.contract, harness.size) for case in rounds]

    yield harness.start("links", len(rounds))
    yield from harness.notes
    survey, world = _Survey(harness, options), harness.world
    for case in rounds:
        yield from records_of(survey.run(case))
    for _ in range(_RETRIES):
        slow = world.broadcast(survey.slow_rounds() if world.process == 0 else set())
        for case in rounds:
            if case.root in slow:
                yield from survey.run(case).results[0].findings
    yield from world.broadcast(list(survey.records()) if world.process == 0 else [])


class _Survey:
    """The speed and the wrong elements of every link, by source and target. Only process 0 keeps them."""

    def __init__(self, harness: Harness, options: LinkOptions) -> None:
        self._harness, self._options = harness, options
        size = harness.size if harness.world.process == 0 else 0
        self._speeds = np.zeros((size, size), np.float32)
        self._wrong = np.zeros((size, size), np.uint32)
        self._examples: dict[Link, Finding] = {}
        self._hosts = [harness.host_of(rank) for rank in range(harness.size)]

    def run(self, case: Case) -> Batch:
        """Run one round. Its batch keeps only the library's errors, since `records` blames wrong data."""
        harness = self._harness
        times: list[float] = []
        batch = run_batch(
            harness, [Item(case, harness.options.seed)], run=lambda each: times.extend(_time(each))
        )
        (result,) = batch.results
        errors = tuple(finding for finding in result.findings if finding.kind == "error")
        if result.status != "skipped" and not errors:
            speed = case.largest_buffer(harness.size) / min(times) / 1e9
            received = harness.world.combine(self._received(batch, speed), _merge)
            if harness.world.process == 0:
                self._keep(case, received)
        return batch._replace(results=[structs.replace(result, findings=errors)])

    def slow_rounds(self) -> set[int]:
        """Return the numbers of the rounds that have a slow link."""
        return {(source + target) % self._harness.size + 1 for source, target in _links(self._slow())}

    def records(self) -> Iterator[Record]:
        """Yield the worst links' figures, and a finding for each node, rank or link that is to blame."""
        size = self._harness.size
        order = np.argsort(np.where(self._wrong, -1, self._speeds), axis=None)[: _LINKS_KEPT + size]
        pairs = (divmod(int(place), size) for place in order)
        worst = sorted(link for link in pairs if link[0] != link[1])
        yield Links(links=tuple((*link, float(self._speeds[link]), int(self._wrong[link])) for link in worst))

        for (source, target), finding in self._examples.items():
            if source == target:
                yield finding
        for culprit in islice(blame(_links(self._wrong > 0), self._hosts), _CULPRITS_KEPT):
            link = next((link for link in culprit.links if link in self._examples), culprit.links[0])
            example = self._examples.get(link) or Finding(kind="wrong-value", message="")
            how = f"from rank {link[0]} to rank {link[1]}: {example.message}"
            yield _about(culprit, example, "corrupts data", how)
        for culprit in islice(blame(_links(self._slow()), self._hosts), _CULPRITS_KEPT):
            speed = float(np.median([self._speeds[link] for link in culprit.links]))
            least = self._options.min_bandwidth
            usual = f"at least {least:g} is required" if least else f"the median is {self._median():.3g}"
            finding = Finding(kind="error", message="", note=not least)
            yield _about(culprit, finding, "is slow", f"{speed:.3g} GB/s, where {usual}")

    def _received(self, batch: Batch, speed: float) -> _Received:
        received = _Received({}, [])
        for local in self._harness.local_ranks:
            own = [finding for finding in batch.own_findings if finding.rank == local.rank]
            received.links[local.rank] = speed, sum(finding.wrong or 1 for finding in own)
            received.findings.extend(own[:1])
        return received

    def _keep(self, case: Case, received: _Received) -> None:
        harness = self._harness
        for target, (speed, wrong) in received.links.items():
            link = partner(target, harness.size, case.root), target
            self._speeds[link] = max(self._speeds[link], speed)
            self._wrong[link] = min(max(int(self._wrong[link]), wrong), 2**32 - 1)
        if len(self._examples) < _LINKS_KEPT:
            replay = harness.replay.for_case(harness.options, harness.options.seed, case.id)
            for finding in received.findings:
                target = finding.rank or 0
                link = partner(target, harness.size, case.root), target
                self._examples.setdefault(link, replace(finding, case=case.id, replay=replay))

    def _median(self, among: NDArray[np.bool_] | bool = True) -> float:
        speeds = self._speeds[among & self._measured() & ~np.eye(len(self._speeds), dtype=bool)]
        return float(np.median(speeds)) if speeds.size else 0.0

    def _measured(self) -> NDArray[np.bool_]:
        return self._speeds > 0

    def _slow(self) -> NDArray[np.bool_]:
        if self._options.min_bandwidth:
            return self._measured() & (self._speeds < self._options.min_bandwidth)
        nodes = np.unique(self._hosts, return_inverse=True)[1]
        near = nodes[:, None] == nodes
        medians = np.where(near, self._median(near), self._median(~near))
        return self._measured() & (self._speeds < _SLOW * medians)


def _time(context: CaseContext) -> Iterator[float]:
    """Make and check a round's exchange several times, and yield the seconds that each took."""
    trial = Trial(context, context.comm, (context.case,))
    measure = stopwatch(trial)
    for iteration in range(_REPEATS):
        trial.fill(iteration)
        yield measure()
        trial.check()


def _links(flags: NDArray[np.bool_]) -> list[Link]:
    return [(source, target) for source, target in np.argwhere(flags).tolist() if source != target]


def _about(culprit: Culprit, finding: Finding, verb: str, how: str) -> Finding:
    count = len(culprit.links)
    ranks = sorted({target for _, target in culprit.links})
    return replace(
        finding,
        message=f"{culprit.what} {verb}{f' on {count:,} links' if count > 1 else ''}: {how}".rstrip(": "),
        cause=f"{culprit.what} {verb}",
        rank=culprit.rank,
        host=culprit.host,
        gpu=finding.gpu if finding.rank == culprit.rank else None,
        ranks=tuple(ranks[:RANKS_KEPT]) if culprit.rank is None else (culprit.rank,),
        rank_count=len(ranks) if culprit.rank is None else 1,
    )


def _merge(parts: list[_Received]) -> _Received:
    links = {rank: link for part in parts for rank, link in part.links.items()}
    findings = [finding for part in parts for finding in part.findings]
    return _Received(links, findings[:_FINDINGS_EACH_ROUND])
