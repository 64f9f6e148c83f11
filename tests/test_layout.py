"""What keeps the tree readable. import-linter holds the order of its imports."""

import ast
from collections import Counter
from pathlib import Path

FILES = sorted((Path(__file__).parents[1] / "src/repscope").rglob("*.py"))


def test_no_two_classes_share_a_name():
    nodes = (node for file in FILES for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_files_are_named_for_what_they_hold():
    assert [file for file in FILES if file.stem in ("api", "utils", "helpers", "common")] == []
