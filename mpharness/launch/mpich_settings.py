"""Names the setting that has kept MPICH from starting. Its own message is only "Other MPI error"."""

import json
import re
import sys
from collections.abc import Mapping
from dataclasses import replace

from mpharness.launch.libmpi import LOAD_MPI
from mpharness.spec.errors import unknown_name
from mpharness.spec.findings import Finding
from mpharness.system.children import run_child
from mpharness.system.masking import masked

_PREFIX = "MPIR_CVAR_"
_ANY_PREFIX = re.compile("^(MPIR_CVAR_|MPIR_PARAM_|MPICH_)")
"""MPICH reads each variable under all of these."""
_ANSWER_SECONDS = 10.0
_ASK = f"""{LOAD_MPI}
import json
from mpharness.backends.mpi.algorithms.mpich import listed_values
print(json.dumps(listed_values()))
"""


def with_unknown_value(crash: Finding, environment: Mapping[str, str]) -> Finding:
    """Return a crash of start-up, whose message also names a value that MPICH lacks, if there is one."""
    given = {name: value for name, value in environment.items() if _ANY_PREFIX.match(name)}
    if not given:
        return crash
    listed = _listed_values({name: value for name, value in environment.items() if name not in given})
    for name, value in given.items():
        choices = listed.get(_ANY_PREFIX.sub(_PREFIX, name))
        if choices and value not in choices:
            cause = f"MPICH does not start, since {name} has the {unknown_name('value', value, choices)}"
            return replace(crash, message=f"{crash.message}. {masked(cause)}")
    return crash


def _listed_values(environment: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the values that the library lists for each variable, or none if it does not answer."""
    ended = run_child([sys.executable, "-c", _ASK], env=environment, timeout=_ANSWER_SECONDS)
    answers = [line for line in ended.output.splitlines() if line.startswith(f'{{"{_PREFIX}')]
    values: dict[str, list[str]] = json.loads(answers[-1]) if ended.code == 0 and answers else {}
    return values
