"""Plug-in backends: how they are found, and that their errors point at them."""

import sys
import textwrap
from types import SimpleNamespace

import pytest

from mpharness import Context, LibraryError, Unsupported, UsageError
from mpharness.backends.load import backend_named
from tests.jobs import harness, mpi, run

HEAD = "from contextlib import contextmanager\nfrom mpharness import *\nclass Mine(Backend):\n"
CONTEXT = Context(world=SimpleNamespace(), ranks=range(1), size=1)
COPIES = "def allreduce(self, call):\n    call.recv.array[:] = call.send.array\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the body of `plug.Mine`, from line 4 of a file in the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield lambda body: (tmp_path / "plug.py").write_text(
        HEAD + textwrap.indent(textwrap.dedent(body), "    ")
    )
    sys.modules.pop("plug", None)


@pytest.mark.parametrize("name", ["plug:Mine", "plug.py:Mine", "./plug.py: Mine"])
def test_the_current_folder_is_searched(write, tmp_path, name):
    write(COPIES)
    library = backend_named(name)(CONTEXT).describe()
    assert (library.name, library.library) == ("plug:Mine", str(tmp_path / "plug.py"))


def test_an_entry_point(write, tmp_path):
    write(COPIES)
    (tmp_path / "site/plug-1.dist-info").mkdir(parents=True)
    (tmp_path / "site/plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    (tmp_path / "site/plug-1.dist-info/entry_points.txt").write_text(
        "[mpharness.backends]\nours = plug:Mine\n"
    )
    sys.path.append(str(tmp_path / "site"))
    assert backend_named("Ours").__qualname__ == "Mine"
    with pytest.raises(UsageError, match=r"Did you mean ours\? Choose from: nccl, .*, ours"):
        backend_named("our")


@pytest.mark.parametrize(
    ("name", "body", "told"),
    [
        ("absent.module:Mine", "pass", "there is no module absent in"),
        (":Mine", "pass", "Write package.module:Class"),
        ("plug:Mien", "pass", r"plug\.py has no Mien\. Its backends: Mine$"),
        ("plug:Contract", "pass", "not a subclass of mpharness.Backend"),
        ("plug:Mine", "import absent", r"ModuleNotFoundError.*plug\.py, line 4"),
        ("plug:Mine", "def (", r"SyntaxError.*plug\.py, line 4"),
        ("plug:Mine", "contract = Contract(dtypes=['f32'])", r"unknown dtype 'f32'.*plug\.py, line 4"),
        ("plug:Mine", "memory = 'cuda'", 'Make it "host" or "gpu"'),
        ("plug:Mine", "contract = {}", "not an mpharness.Contract"),
        ("plug:Mine", "pass", "has no collective"),
        ("plug:Mine", "def all_reduce(self, call): pass", "Name it allreduce"),
        ("plug:Mine", "def allreduce(self, call): yield", "generator"),
        ("plug:Mine", "contract = Contract(collectives=['gather'])", "lists 'gather'"),
        ("plug:Mine", "def __init__(self, context): pass", r"does not call super"),
        ("plug:Mine", "def __init__(self, context): 1 / 0", r"ZeroDivisionError.*plug\.py, line 4"),
        ("plug:Mine", f"{COPIES}def create(self): return 7", "create returned 7"),
    ],
)
def test_mistakes_are_refused(write, name, body, told):
    write(body)
    with pytest.raises(UsageError, match=told):
        backend_named(name)(CONTEXT).create()


def test_exceptions_become_errors_of_the_library_at_their_own_line(write):
    write("""\
        def allreduce(self, call):
            import json; json.loads("{")
        def gather(self, call):
            raise Unsupported("no")
        @contextmanager
        def group(self):
            yield
            raise KeyError("late")
    """)
    backend = backend_named("plug:Mine")(CONTEXT)
    with pytest.raises(
        LibraryError, match=r"Mine.allreduce raised JSONDecodeError.*plug\.py, line 5, in allreduce"
    ):
        backend.allreduce(None)
    with pytest.raises(Unsupported):
        backend.gather(None)
    with pytest.raises(LibraryError, match=r"Mine.group raised KeyError.*line 11"), backend.group():
        pass
    with pytest.raises(IndexError), backend.group():
        raise IndexError("not the plug-in's")


@pytest.mark.parametrize(
    ("name", "package", "extra"), [("nccl", "cupy", "cuda12"), ("torch-gloo", "torch", "torch")]
)
def test_a_missing_package_names_its_extra(name, package, extra):
    hidden = f"import sys; sys.modules[{package!r}] = None; from mpharness.backends.load import backend_named"
    job = run([mpi().python, "-c", f"{hidden}; backend_named({name!r})"])
    assert f"UsageError: the backend {name} needs {package}" in job.output
    assert f"pip install 'mpharness[{extra}]'" in job.output


def test_a_run_reports_the_plugins_line(write, tmp_path):
    write("def allreduce(self, call):\n    call.recv.arary\n")
    job = harness("--backend", f"{tmp_path}/plug.py:Mine", "--case", "allreduce-sum-int32-5-inplace")
    [finding] = job.report["findings"]
    assert (job.code, finding["kind"]) == (1, "error")
    assert f"{tmp_path}/plug.py, line 5, in allreduce" in finding["message"]


KEEPS_FILES = """
import atexit, os, tempfile
folder = os.environ["FOLDER"]
log, scratch = open(f"{folder}/log", "w"), tempfile.NamedTemporaryFile(dir=folder)
atexit.register(open, f"{folder}/at-exit", "w")
def create(self):
    self.os.dup2(self.os.open(f"{self.folder}/errors", self.os.O_WRONLY | self.os.O_CREAT), 2)
    return [None]
def allreduce(self, call):
    self.log.write("a call")
    self.os.write(2, b"a warning")
    call.recv.array[:] = call.send.array
"""


def test_a_plugin_keeps_its_standard_error_and_ends_as_any_program_does(write, tmp_path):
    write(KEEPS_FILES)
    (folder := tmp_path / "files").mkdir()
    words = ("--backend", f"{tmp_path}/plug.py:Mine", "--case", "allreduce-sum-int32-5-inplace")
    job = harness(*words, processes=1, env={"FOLDER": str(folder)})
    assert job.code == 0, job.output
    files = {path.name: path.read_text() for path in folder.iterdir()}
    assert files == {"log": "a call", "errors": "a warning", "at-exit": ""}
