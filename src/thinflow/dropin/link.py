"""Installs and removes the stand-in distributions, with which `tensorflow` is thinflow for good."""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.metadata
import os
import shutil
import sys
import sysconfig
from importlib.metadata import Distribution
from pathlib import Path

from thinflow.dropin import STAND_IN

_SUMMARY = "A stand-in for TensorFlow that runs on thinflow"
_MODULE = "tensorflow.py"


def _providers() -> list[Distribution]:
    """The installed distributions that hold the module `tensorflow`, or bear its name."""
    path = [entry for entry in sys.path if os.path.abspath(entry) != STAND_IN]
    return [
        each
        for each in importlib.metadata.distributions(path=path)
        if (name := (each.name or "").lower().replace("_", "-")).startswith(("tensorflow", "tf-"))
        if name in ("tensorflow", "tensorflow-cpu")
        or "\ntensorflow/__init__.py," in f"\n{each.read_text('RECORD')}"
    ]


def _is_stand_in(distribution: Distribution) -> bool:
    return distribution.metadata["Summary"] == _SUMMARY


def link() -> Path:
    """Installs the stand-ins in this environment, and gives the folder that they are in."""
    if real := sorted({each.name for each in _providers() if not _is_stand_in(each)}):
        raise ValueError(
            f"TensorFlow itself is installed here. Remove it with `pip uninstall {' '.join(real)}` "
            "and link again, or keep it and start programs with `thinflow run`."
        )
    unlink()
    site = Path(sysconfig.get_path("purelib"))
    shutil.copyfile(Path(STAND_IN, _MODULE), site / _MODULE)
    for source in Path(STAND_IN).glob("*.dist-info"):
        folder = site / source.name
        folder.mkdir(exist_ok=True)
        shutil.copyfile(source / "METADATA", folder / "METADATA")
        (folder / "INSTALLER").write_text("thinflow\n")
        (folder / "WHEEL").write_text(
            "Wheel-Version: 1.0\nGenerator: thinflow\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        # With a record of its files, pip and uv can uninstall it too.
        rows = [_record_row(site, path) for path in (site / _MODULE, *folder.iterdir())]
        with open(folder / "RECORD", "w", newline="") as record:
            csv.writer(record).writerows([*rows, (f"{folder.name}/RECORD", "", "")])
    return site


def _record_row(site: Path, path: Path) -> tuple[str, str, int]:
    content = path.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return path.relative_to(site).as_posix(), f"sha256={digest}", len(content)


def unlink() -> bool:
    """Removes the stand-ins, however they were installed. Says whether there were any."""
    site = Path(sysconfig.get_path("purelib"))
    folders = [
        folder
        for folder in site.glob("tensorflow*.dist-info")
        if _is_stand_in(Distribution.at(folder))
    ]
    if folders:
        for path in (site / _MODULE, *site.glob("__pycache__/tensorflow.*.pyc")):
            path.unlink(missing_ok=True)
    for folder in folders:
        shutil.rmtree(folder)
    return bool(folders)


def missing_requirements() -> list[str]:
    """The packages that would have come with TensorFlow, and are not installed."""
    stand_in = next(iter(importlib.metadata.distributions(name="tensorflow", path=[STAND_IN])))
    return [
        name
        for name in stand_in.requires or ()
        if not any(True for _ in importlib.metadata.distributions(name=name))
    ]
