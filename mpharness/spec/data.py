"""The kinds of data that a case can run on."""

ORDINARY = ("exact", "random")

SPECIAL = "special"
"""Extreme values whose results are specified all the same."""

PROBES = ("overflow", "subnormal", "nan", "zeros")
"""Values whose results a library may leave unspecified. They give its profile and notes, not failures."""

FILE = "file"
"""The rows of the user's own `.npy` file."""

DATA = (*ORDINARY, SPECIAL, *PROBES, FILE)


def applies(data: str, kind: str, op: str | None) -> bool:
    """Whether this data means anything for a kind of dtype and an op. `None`: the data is only moved."""
    if data == "overflow":
        return kind != "float" and op in ("sum", "prod")
    if data == "subnormal":
        return kind == "float" and op in ("sum", "prod", "min", "max")
    if data in ("nan", "zeros"):
        return kind == "float" and op in ("min", "max")
    return True
