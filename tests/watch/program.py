"""A program of a user's own, under a watcher: `program.py FILE [WHAT]`, where process 1 does WHAT."""

import json
import os
import sys
import time
from pathlib import Path


class Notary:
    def __init__(self, path):
        self._path, self._records = Path(path), []

    def add(self, record):
        self._records.append(record)

    def conclude(self, ending):
        finding = ending.finding and vars(ending.finding)
        self._path.write_text(json.dumps({**ending._asdict(), "finding": finding, "records": self._records}))
        return ending.code


def main(path, what):
    from mpi4py import MPI

    from mpharness.watch.attached import watched
    from mpharness.watch.post import Step
    from mpharness.world.world import World
    from tests.watch.faulty import FAULTS

    timeout = float(os.environ.get("TIMEOUT", 1))
    with watched(timeout, "tests.watch.program:Notary", path) as post, World(MPI.COMM_WORLD) as world:
        post.join(world, 1)
        if world.process == 0:
            post.record("so far")
        post.pause()
        if what == "own-code" and world.process == 1:
            time.sleep(1.8)
        post.resume()
        post.enter("my test")
        post.step(Step.CALLING)
        if what == "all-raise":
            raise KeyError(what)
        if what in FAULTS and world.process == 1:
            FAULTS[what]()
        MPI.COMM_WORLD.Barrier()
    print("after the block")


if __name__ == "__main__":
    main(*sys.argv[1:])
