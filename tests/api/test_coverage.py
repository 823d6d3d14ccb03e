"""The manual's table of coverage."""

import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_agrees_with_tensorflow():
    assert (
        runpy.run_path(str(DOCS / "count_names.py"))["table"]()
        in (DOCS / "compatibility.md").read_text()
    )
