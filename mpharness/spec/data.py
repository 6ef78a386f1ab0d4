"""The kinds of data that a case can run on."""

from mpharness.spec.ops import OPS

ORDINARY = ("exact", "random")

SPECIAL = "special"
"""Extreme values whose results are specified all the same."""

PROBES = ("overflow", "subnormal", "nan", "zeros")
"""Values that have several right results. Which a library gives makes up its profile, and any other fails."""

BY_ORDER = ("nan", "zeros")
"""The probes in which the order of the ranks may decide which input wins."""

FLAGS = "flags"
"""Values that protocols use as flags. Any right result passes without a note, and ranks may differ."""

COUNTER = "counter"
"""Words that all hold `COUNTER_VALUE`. Left in a library's buffers, they pass for a later call's flag."""
COUNTER_VALUE = 8

FILE = "file"
"""The rows of the user's own `.npy` file."""

DATA = (*ORDINARY, SPECIAL, *PROBES, FLAGS, COUNTER, FILE)


def applies(data: str, kind: str, op: str | None) -> bool:
    """Return whether this data means anything for a kind of dtype and an op. Moved data has no op."""
    if data in ORDINARY:
        return True
    if kind not in ("signed", "unsigned", "float", "byte"):
        return False
    if data == SPECIAL:  # The ordinary data of these ops has their extreme values already.
        return op is None or OPS[op].design not in ("truths", "maps")
    if data not in PROBES:
        return True
    if op is None or OPS[op].scales or not OPS[op].common:
        return False
    if data == "overflow":
        return OPS[op].fold in ("add", "multiply")
    return kind == "float" and (data == "subnormal" or OPS[op].selects)
