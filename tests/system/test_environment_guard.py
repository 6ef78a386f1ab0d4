import ctypes
import os
import sys
import threading

import pytest

from mpharness.system.environment_guard import start_with_fixed_environment
from tests.jobs import run


@pytest.mark.parametrize(
    "change",
    [lambda: os.environ.update(GUARDED="after"), lambda: os.environ.pop("GUARDED")],
    ids=["set", "unset"],
)
def test_a_change_of_the_environment_waits_for_the_thread(monkeypatch, change):
    monkeypatch.setenv("GUARDED", "before")
    getenv, changed, seen, putenv = ctypes.CDLL(None).getenv, threading.Event(), [], os.putenv
    getenv.restype = ctypes.c_char_p

    def read():
        changed.wait(0.2)
        seen.append(getenv(b"GUARDED"))

    start_with_fixed_environment(read, "reader")
    change()
    changed.set()
    assert seen == [b"before"]
    assert getenv(b"GUARDED") != b"before"
    assert os.putenv is putenv


def test_a_thread_that_cannot_start_holds_nothing_back(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    putenv = os.putenv
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(RuntimeError):
        start_with_fixed_environment(print, "reader")
    assert os.putenv is putenv


def test_a_forked_child_does_not_wait_for_its_parents_thread():
    program = """
import os, signal, threading
from mpharness.system.environment_guard import start_with_fixed_environment
start_with_fixed_environment(threading.Event().wait, "reader")
if not os.fork():
    signal.alarm(10)
    os.environ["GUARDED"] = "child"
    os._exit(7)
print("exit", os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert "exit 7" in run([sys.executable, "-c", program]).output
