"""The rules that the source itself keeps."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_generated_indexes_are_up_to_date():
    command = [sys.executable, ROOT / "tools" / "index.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
