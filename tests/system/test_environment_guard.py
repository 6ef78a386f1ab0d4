import ctypes
import os
import threading

import pytest

from mpharness.system.environment_guard import start_with_fixed_environment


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
