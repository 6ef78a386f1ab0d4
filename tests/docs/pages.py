"""Reads the code blocks of the manual, and runs a page's commands as a reader would.

Every command in a `sh` or `console` block is run, unless an HTML comment just above the block says otherwise.
CONTRIBUTING.md lists those comments.
"""

import re
from pathlib import Path
from typing import NamedTuple

from tests.jobs import ROOT, mpi, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^(?:<!-- ([\w ]+): ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Command(NamedTuple):
    line: str
    shown: list[str]
    """The lines of output that the page shows for it."""


class Block(NamedTuple):
    """A fenced block, with the two halves of the comment above it."""

    instruction: str
    argument: str
    language: str
    text: str

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        if self.language == "sh":
            return [Command(line, []) for line in lines if line.strip()]
        commands = []
        for line in lines if self.language == "console" else ():
            if line.startswith("$ "):
                commands.append(Command(line[2:], []))
            else:
                commands[-1].shown.append(line)
        return commands

    @property
    def is_run(self):
        return self.instruction not in ("not run", "run by")


def blocks_of(page):
    return [Block(*fields) for fields in FENCED.findall(page.read_text())]


def run_page(page, folder):
    """Save the page's files in the folder, and yield each command that it runs there with its `Job`."""
    for name in ("examples", "launch"):
        (folder / name).symlink_to(ROOT / name)
    for block in blocks_of(page):
        if block.instruction in ("save as", "append to"):
            with Path(folder, block.argument).open("w" if block.instruction == "save as" else "a") as file:
                file.write(block.text)
        elif block.is_run:
            for command in block.commands:
                line = command.line
                if block.instruction == "shortened by":
                    line = f"{line.partition(' #')[0]} {block.argument}"
                hidden = {} if "--dry-run" in line else {"CUDA_VISIBLE_DEVICES": ""}
                environment = mpi().environment({"GLOO_SOCKET_IFNAME": "lo", **hidden})
                yield command, run(["env", "-C", folder, "bash", "-c", line], environment, timeout=300)
