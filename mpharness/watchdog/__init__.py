"""The watchdog: a second process beside each of a job's, which ends and reports a job that hangs or crashes.

It loads neither MPI nor CUDA, and needs nothing from a process that is stuck. A hang takes this way:

1. `progress.py`, `monitored_progress.py`: the process posts each case and step to the progress table,
   which is shared memory (`table.py`).
2. `watchdog.py`: a few times a second, its watchdog asks `MonitoredProcess.time_left` (`monitored.py`) how
   much longer the process may stay where it is. `timeouts.py` has the rules.
3. `tree.py`, `messages.py`: the watchdogs form a tree, and pass the longest of those times up to process 0's.
4. `coordinator.py`: when no process has time left, that watchdog asks all for their ranks' positions and
   stacks. `blame.py` picks the rank that the others wait for, and words the finding.
5. `watchdog.py` again: the processes are stopped, and the finding goes in a `JobExit` to the `RecordSink`
   (`job_exit.py`), which writes the reports and returns the exit code.

A crash skips steps 2 and 4: the dead process's watchdog sends it up the tree as a `Problem`.

`forked.py` starts the watchdog of the command line, and `attached.py` that of pytest or a user's program.
The latter runs `attached_process.py`.
"""
