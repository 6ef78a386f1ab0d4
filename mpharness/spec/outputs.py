"""The record of which files a command writes, and how much it prints."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """The files to write, and how much to print."""

    json: str | None = None
    junit: str | None = None
    html: str | None = None
    journal: str | None = None
    verbosity: int = 0
    """It is 1 for `-v` and -1 for `-q`."""

    @property
    def paths(self) -> dict[str, str]:
        """The files that were asked for, by the name of their option."""
        named = {"json": self.json, "junit": self.junit, "html": self.html, "journal": self.journal}
        return {name: path for name, path in named.items() if path is not None}
