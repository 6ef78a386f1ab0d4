import shutil
import sys
from pathlib import Path

import pytest

from mpharness.launch.mpirun import launch_command
from mpharness.spec.errors import UsageError
from tests.jobs import compile_c, mpi, run

SHOW = "from mpharness.launch.mpirun import launch_command; print(launch_command(2, ['x'])[0])"


@pytest.mark.parametrize("name", ["default", "openmpi", "debian"])
def test_the_launcher_matches_the_library_whatever_is_first_on_path(name):
    wanted = mpi(name)
    other = Path(mpi("debian" if name == "default" else "default").mpirun).parent
    job = run([wanted.python, "-c", SHOW], wanted.environment({"PATH": f"{other}:/usr/bin"}))
    assert Path(job.output.strip()).resolve() == Path(wanted.mpirun).resolve()


@pytest.fixture
def lone_library(tmp_path, monkeypatch):
    mpi("debian")
    shutil.copy(next(Path("/usr/lib").glob("*/libmpi.so.40")), tmp_path)
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("SLURM_JOB_ID", "SLURM_MPI_TYPE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("srun", "mpirun"):
        (tmp_path / name).write_text("#!/bin/sh\necho HYDRA build details\n")
        (tmp_path / name).chmod(0o755)
    return tmp_path


def test_another_librarys_launcher_will_not_do(lone_library):
    with pytest.raises(UsageError, match="no mpirun matches"):
        launch_command(2, [sys.executable])


def test_srun_serves_inside_an_allocation(lone_library, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    command = launch_command(2, ["x"])
    assert (command[0], command[-4:]) == (str(lone_library / "srun"), ["--mpi=pmix", "-n", "2", "x"])


@pytest.mark.parametrize("named", [True, False])
def test_a_library_of_another_name_runs_with_no_link(tmp_path, named):
    """MVAPICH's is libmpi.so.0. This is MPICH's with that name, for a Python that has no MPICH."""
    prefix = Path(mpi().mpirun).parent.parent
    (tmp_path / "lib").mkdir()
    for folder in ("bin", "lib/mpich"):
        (tmp_path / folder).symlink_to(prefix / folder)
    library = tmp_path / "lib/libmpi.so.0"
    library.write_bytes(
        (prefix / "lib/libmpi.so.12").read_bytes().replace(b"libmpi.so.12\0", b"libmpi.so.0\0\0")
    )
    chosen = {"MPI4PY_LIBMPI": str(library if named else library.parent)}
    words = ["--np", "2", "--backend", "mpi", "--case", "allreduce-sum-int32-7-outofplace", "-v"]
    job = run([mpi("openmpi").python, "-m", "mpharness", *words], mpi("openmpi").environment(chosen))
    assert job.code == 0, job.output
    assert str(library) in job.output


def test_a_library_of_another_name_must_have_mpichs_interface(tmp_path):
    """This stand-in lacks all but what mpi4py asks before it imports its module."""
    source = tmp_path / "other.c"
    source.write_text("int MPI_Get_version(void) { return 0; }")
    library = compile_c(source, tmp_path).rename(tmp_path / "libmpi.so.0")
    other = mpi("openmpi")
    job = run(
        [other.python, "-m", "mpharness", "--np", "2"], other.environment({"MPI4PY_LIBMPI": str(library)})
    )
    assert job.code == 2
    assert f"{library} does not load in its place" in job.output
