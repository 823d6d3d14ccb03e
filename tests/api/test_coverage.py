"""The manual's table of coverage."""

import runpy
from pathlib import Path

import tensorflow  # noqa: F401

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_is_up_to_date():
    assert (
        runpy.run_path(DOCS / "count_names.py")["table"]()
        in (DOCS / "compatibility.md").read_text()
    )
