"""Reduction operators."""

from mpharness.spec.errors import look_up

OPS = ("sum", "prod", "min", "max", "avg", "premulsum")

_SPELLINGS = {op: op for op in OPS} | {"mulsum": "premulsum"}


def op_named(name: str) -> str:
    return look_up("op", name, _SPELLINGS)
