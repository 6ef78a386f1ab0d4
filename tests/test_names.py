import ast
import re
from collections import defaultdict

from tests.jobs import ROOT


def type_named_by(node):
    """The name that a statement gives to a class or a type alias, if it does."""
    if isinstance(node, ast.ClassDef):
        return node.name
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
        return target.id if re.fullmatch(r"[A-Z][a-z]\w+", target.id) else None
    return None


def test_no_class_name_has_two_meanings():
    homes = defaultdict(list)
    for path in (ROOT / "mpharness").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if name := type_named_by(node):
                homes[name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert len(homes) > 100
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
