"""A failure that matches a known bug of the release under test says so, and still fails."""

import pytest

from mpharness.spec.records import Cases, Library
from tests.report.runs import CASE, OTHER, finding, report, start

FORCED = "OMPI_MCA_coll_tuned_use_dynamic_rules=1 OMPI_MCA_coll_tuned_allgather_algorithm=7"
IN_PLACE = "allgather-int32-1-inplace"


def test_every_view_gives_the_reference_and_the_fix(tmp_path):
    run = [start(ranks=1), finding(), Cases(failed=(CASE,))]
    result = report(tmp_path, run, html=str(tmp_path / "page"), verbosity=0)
    ((bug,),) = [cause["known_bugs"] for cause in result.json["causes"]]
    assert (result.verdict, bug["issue"], bug["fixed_by"]) == ("fail", "NVIDIA/nccl#1950", "nccl 2.32.3")
    for text in (result.text, result.junit.findtext(".//failure"), (tmp_path / "page").read_text()):
        assert "(NVIDIA/nccl#1950). Fixed by nccl 2.32.3" in " ".join(text.split())


@pytest.mark.parametrize(
    ("library", "ranks", "command", "case", "fixes"),
    [
        (("nccl", "2.28.9"), 2, "", CASE, []),
        (("nccl", "2.28.9"), 1, "", OTHER, []),
        (("nccl", "2.32.3"), 1, "", CASE, []),
        (("torch-gloo", "2.13.0+cpu"), 2, "", f"{OTHER}-strided", [None]),
        (("torch-nccl", "2.13.0"), 2, "", f"{OTHER}-strided", []),
        (("mpi", "Open MPI 5.0.11"), 2, "mpharness", IN_PLACE, []),
        (("mpi", "Open MPI 5.0.11"), 2, f"mpharness --data {FORCED}", IN_PLACE, []),
        (("mpi", "Open MPI 5.0.11"), 2, f"env {FORCED} mpharness", IN_PLACE, [None]),
        (("mpi", "Open MPI 5.0.11"), 2, "", f"{IN_PLACE}@{FORCED.replace(' ', '@')}", [None]),
        (("mpi", "MPICH 4.0.3"), 2, "", f"{IN_PLACE}-graph4", ["MPICH 4.1.1"]),
        (("mpi", "Intel MPI 2021.19.2"), 2, "", f"{IN_PLACE}-graph4", [None]),
    ],
)
def test_a_match_needs_the_release_the_ranks_the_settings_and_the_call(
    tmp_path, library, ranks, command, case, fixes
):
    run = [start(backend=Library(*library, ""), ranks=ranks, command=command), finding(case)]
    (cause,) = report(tmp_path, run).json["causes"]
    assert [bug["fixed_by"] for bug in cause["known_bugs"]] == fixes
