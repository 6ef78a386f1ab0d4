"""Compares the processes before the first case, and names the odd one out."""

import os
import re
from dataclasses import fields
from hashlib import blake2b

from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.options import Options
from mpharness.spec.records import Library
from mpharness.system.gpus import driver_version
from mpharness.system.masking import is_secret, masked
from mpharness.world.votes import Disagreement, VoterGroup
from mpharness.world.world import World

_LOCAL_OPTIONS = ("selection", "whole_selection", "library", "data_file", "disable_files", "expect_files")
_LOCAL_SETTINGS = re.compile(r"NCCL_(HOSTID|\w*_FILE|\w*_PATH)")
_LONGEST_VALUE = 80


def require_same_options(world: World, options: Options) -> None:
    """Refuse processes that would run different cases, and so hang or blame the library. Paths may differ."""
    values = {
        f"the option {field.name.replace('_', ' ')}": repr(getattr(record, field.name))
        for record in (options.selection, options)  # Both have a seed, and every run uses the latter.
        for field in fields(record)
        if field.name not in _LOCAL_OPTIONS
    }
    # Each call of `masked` reads the whole environment, so one serves all the options.
    texts = masked(list(values.values()))
    facts = {name: _shown(text, values[name], world) for name, text in zip(values, texts, strict=True)}
    _require_same(world, facts, "Start every process with the same options")


def compare_set_ups(world: World, library: Library, ranks_per_process: int, *, gpus: bool) -> list[Finding]:
    """Refuse different versions of the library, and return a note for each driver or setting that differs."""
    version = {f"the version of {library.name}": library.version}
    _require_same(world, version, "Install the same one on every node")

    own = (name for name in os.environ if name.startswith("NCCL_") and not _LOCAL_SETTINGS.fullmatch(name))
    facts = {name: _setting(name, world) for name in sorted(world.union(own))}
    facts["the GPU driver"] = driver_version() if gpus else ""
    return [
        Finding(
            kind="ranks-disagree",
            note=True,
            message=_sentence(world, subject, difference),
            cause=f"{subject} differs between processes",
            rank=difference.odd.lowest * ranks_per_process,
            host=world.hosts[difference.odd.lowest],
        )
        for subject, difference in world.disagreements(facts).items()
    ]


def _require_same(world: World, facts: dict[str, str], advice: str) -> None:
    for subject, difference in world.disagreements(facts).items():
        raise UsageError(f"{_sentence(world, subject, difference)}. {advice}")


def _setting(name: str, world: World) -> str:
    if name not in os.environ:
        return "unset"
    if is_secret(name):
        return f"a hidden value ({_digest(os.environ[name], world)})"
    whole = repr(os.environ[name])
    return _shown(masked(whole), whole, world)


def _shown(text: str, whole: str, world: World) -> str:
    """Return the masked `text` of a `whole` value, short, but so that it differs where the values do."""
    if len(text) > _LONGEST_VALUE:
        text = f"{text[: _LONGEST_VALUE - 20]}..."
    return text if text == whole else f"{text} ({_digest(whole, world)})"


def _digest(text: str, world: World) -> str:
    """Return a hash that is salted with the job's random id, so that no secret can be guessed from it."""
    return blake2b(os.fsencode(world.job + text), digest_size=4).hexdigest()


def _sentence(world: World, subject: str, difference: Disagreement) -> str:
    usual, odd = difference
    return f"{subject} is {odd.value} in {_who(world, odd)}, but {usual.value} in {_who(world, usual)}"


def _who(world: World, group: VoterGroup) -> str:
    first = f"process {group.lowest} on {world.hosts[group.lowest]}"
    return f"{first} and {group.size - 1} more" if group.size > 1 else first
