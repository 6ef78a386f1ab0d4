"""The commands of the README and the manual work, their links lead somewhere, and no block escapes."""

import re
import shlex
from argparse import ArgumentParser
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise

import pytest

from mpharness.cli.main import COMMANDS, Parser
from tests.docs.pages import FENCED, PAGES, blocks_of, run_page
from tests.jobs import ROOT, missing

INSTRUCTIONS = ("", "save as", "append to", "shortened by", "run by", "not run")
LOOKS_LIKE_A_COMMAND = re.compile(r"^(\$|mpharness|mpirun|torchrun|python|pytest|make|pip) (?!\w+:)", re.M)
BAD_VERDICT = re.compile(r"FAIL|HANG|CRASH|REFUSED")


def name_of(page):
    return str(page.relative_to(ROOT))


def runs_commands(page):
    return any(block.is_run and block.commands for block in blocks_of(page))


def gists(lines):
    """Return the first words of each line that is not indented. Figures, ids and paths vary by machine."""
    plain = (re.sub(r"\S*/\S*|\d[\d,.]*", "N", line) for line in lines if re.match(r"\w", line))
    return [" ".join(line.split()[:3]) for line in plain]


@pytest.mark.parametrize("page", list(filter(runs_commands, PAGES)), ids=name_of)
def test_the_commands_end_as_the_page_shows(page, tmp_path):
    if "torch" in "".join(block.text for block in blocks_of(page) if block.is_run) and not find_spec("torch"):
        missing("torch")
    for command, job in run_page(page, tmp_path):
        told = f"$ {command.line}\n{job.output}"
        fails = any(map(BAD_VERDICT.match, command.shown)) and harness_words(command.line) is not None
        assert bool(job.code) == fails, told
        printed = iter(gists(job.output.splitlines()))
        for gist in gists(command.shown):
            assert gist in printed, f"no line starts as {gist!r} does, in its place:\n{told}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_is_run_or_says_why_not(page):
    prose = FENCED.sub("", page.read_text())
    assert not re.search(r"```|\n\n {4}", prose), "put code in a fence, at the start of a line"
    blocks = blocks_of(page)
    for block in blocks:
        assert block.instruction in INSTRUCTIONS, block
        assert block.language in ("sh", "console", "python", "toml", "text"), block
        if block.instruction in ("save as", "append to"):
            assert any(block.argument in other.text for other in blocks if other.is_run and other != block), (
                block
            )
        elif block.instruction == "run by":
            path, _, test = block.argument.partition("::")
            assert test in (ROOT / path).read_text(), block
        elif block.language in ("python", "toml"):
            assert block.instruction == "not run", block
        for command in block.commands:
            repeated = [line for line, after in pairwise(command.shown) if line == after]
            assert not repeated, "print from one rank only, since the launcher may join the ranks' lines"
        if block.language == "text":
            assert not LOOKS_LIKE_A_COMMAND.search(block.text), block
        if block.language == "python":
            compile(block.text, name_of(page), "exec")


def harness_words(line):
    """Return the arguments that a command line gives to mpharness, or `None` if it does not start that."""
    words = ["", *shlex.split(line, comments=True)]
    for place, (before, word) in enumerate(pairwise(words), 2):
        if (word == "mpharness" and before in ("", "-m", "--label")) or word.endswith(".sbatch"):
            return words[place:]
    return None


def parser_of(name):
    parser = Parser(name, allow_abbrev=False)
    import_module(f"mpharness.cli.{name}").configure(parser)
    return parser


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_that_cannot_run_here_have_valid_options_and_files(page):
    for command in (command for block in blocks_of(page) if not block.is_run for command in block.commands):
        for path in re.findall(r"\b(?:examples|launch|tests)/[\w./-]+", command.line):
            assert (ROOT / path).exists(), command.line
        if (words := harness_words(command.line)) is not None:
            name = words.pop(0) if words and words[0] in COMMANDS else "check"
            parser_of(name).parse_args(words)


def test_the_reference_has_every_option():
    reference = set(re.findall(r"`(-[\w-]+)", (ROOT / "docs/reference/options.md").read_text()))
    for name in ("check", *COMMANDS):
        for option in re.findall(r"\[(-[\w-]+)", ArgumentParser.format_usage(parser_of(name))):
            assert option in reference, f"mpharness {name} {option}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page_and_the_source_names_no_other():
    pages = {name_of(page) for page in (ROOT / "docs").rglob("*.md")}
    named = re.compile(r"docs/[\w/-]+\.md")
    assert set(named.findall((ROOT / "README.md").read_text())) == pages
    for path in (*(ROOT / "mpharness").rglob("*.py"), *(ROOT / "launch").iterdir()):
        assert set(named.findall(path.read_text())) <= pages, path
