import os
import subprocess
import sys

import pytest

from mpharness.cli.main import main
from mpharness.spec.suites import SUITES
from tests.jobs import ROOT

each_form = pytest.mark.parametrize("words", [(), ("--cases",)], ids=["suites", "cases"])


def listed_into(target, words):
    command = [sys.executable, "-m", "mpharness", "list", *words]
    done = subprocess.run(command, stdout=target, stderr=subprocess.PIPE, text=True, cwd=ROOT, timeout=60)
    return done.returncode, done.stderr


def test_each_suite_has_a_line(capsys):
    assert main(["list"]) == 0
    assert {line.partition(" ")[0] for line in capsys.readouterr().out.splitlines()} >= set(SUITES)


@each_form
def test_a_reader_that_has_left_is_no_error(words):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert listed_into(pipe, words) == (0, "")


@each_form
def test_a_full_disk_is_named(words):
    with open("/dev/full", "w") as full:
        assert listed_into(full, words) == (2, "mpharness: cannot write the list: No space left on device\n")
