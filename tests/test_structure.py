"""The rules that the source itself keeps."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_generated_indexes_are_up_to_date():
    command = [sys.executable, ROOT / "tools" / "index.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def annotations_in(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            yield from filter(None, (getattr(node, key, None) for key in ("annotation", "returns")))


@pytest.mark.parametrize("package", ["core", "compiler", "runtime", "ops"])
def test_annotations_say_what_a_value_is(package):
    found = list(map(ast.unparse, annotations_in(ROOT / "src" / "thinflow" / package)))
    assert found.count("Any") < len(found) / 10


def test_the_walk_through_shows_the_code_as_it_is():
    section = (ROOT / "CONTRIBUTING.md").read_text().split("## Adding an op")[1].split("\n## ")[0]
    files = "src/thinflow/ops/nn/softmax.py", "src/thinflow/api/nn/_losses.py"
    files += ("tests/ops/test_network_ops.py",)
    snippets = re.findall(r"```python\n(.*?)\n```", section, re.DOTALL)
    for snippet, name in zip(snippets, files, strict=True):
        assert snippet in (ROOT / name).read_text()
