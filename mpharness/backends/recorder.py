"""Learning which calls a backend would make of its library, so that they can be made with nothing between."""

from collections.abc import Callable


class Recorder:
    """Stands in for a library, or for one of its objects."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, tuple[object, ...]]] = []

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: self.calls.append((name, arguments))
