"""The version of a model that is being served, and the search for a newer one."""

from __future__ import annotations

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf import json_format

from thinflow.cli.models import Endpoint, load_model
from thinflow.cli.reporting import InputError, printable
from thinflow.cli.serving.methods import Signature
from thinflow.core.errors import OpError
from thinflow.formats import filesystem
from thinflow.persistence import model_files

LOG = logging.getLogger("thinflow.serve")
_NUMBER = re.compile(r"[0-9]{1,18}")


class Version:
    """A loaded model. A request that holds one is answered by it, whatever comes after."""

    def __init__(self, number: int, folder: str, tags: str | None) -> None:
        self.number = number
        self.model = load_model(folder, tags)
        self.endpoints = {key: Endpoint(each) for key, each in self.model.signatures.items()}
        if not self.endpoints:
            raise InputError(f"The model in {folder} has no signatures, so nothing to serve.")
        self.signatures = {
            key: Signature({n: s.dtype.name for n, s in each.inputs.items()}, tuple(each.outputs))
            for key, each in self.endpoints.items()
        }
        saved = model_files.read_saved_model(folder)
        chosen = (tags or "serve").split(",") if len(saved.meta_graphs) > 1 else None
        signatures = model_files.select_meta_graph(saved, chosen, folder).signature_def
        options = {
            "preserving_proto_field_name": True,
            "always_print_fields_with_no_presence": True,
        }
        self.metadata = {
            key: json.loads(json_format.MessageToJson(signatures[key], **options))
            for key in sorted(signatures)
        }

    def warm_up(self) -> None:
        """Proves rows independent, and compiles what can be called on zeros without a trace."""
        for endpoint in self.endpoints.values():
            specs = endpoint.inputs
            if endpoint.changes_state or any(spec.shape.rank is None for spec in specs.values()):
                continue
            zeros = {
                name: np.zeros([size or 1 for size in spec.shape.as_list()], spec.dtype.numpy)
                for name, spec in specs.items()
            }
            endpoint.proof(endpoint.with_any_rows(zeros))
            if not any(array.dtype.hasobject for array in zeros.values()):
                with contextlib.suppress(OpError):  # A model may well refuse zeros.
                    endpoint(zeros)


class Versions:
    """Follows a folder of numbered SavedModels, or a single one."""

    def __init__(self, folder: str, tags: str | None) -> None:
        self.folder, self._tags = folder, tags
        self.failures = 0
        self._failed: dict[int, Any] = {}
        """What the files of each version that would not load were like."""
        self._loaded: Any = None
        self.current: Version
        errors = self._load_newest()
        if self._loaded is None:
            if not errors:
                model_files.read_saved_model(folder)
            raise errors[0]

    def refresh(self) -> None:
        """Changes to the newest version that loads. Until then the present one goes on serving."""
        try:
            self._load_newest()
        except OpError as error:
            LOG.warning("%s cannot be read: %s", printable(self.folder), printable(error))

    def _load_newest(self) -> list[Exception]:
        errors = []
        for number, folder in sorted(self._candidates(), reverse=True):
            state = number, filesystem.status(model_files.message_path(folder) or folder)
            if state == self._loaded:
                break
            files = list(_files(folder))
            if self._failed.get(number) == files:
                continue
            try:
                version = Version(number, folder, self._tags)
                version.warm_up()
            except Exception as error:  # Whatever is wrong with it, the server has to go on.
                errors.append(error)
                self._failed[number] = files
                self.failures += 1
                LOG.warning("Version %d does not load: %s", number, printable(error))
            else:
                self.current, self._loaded = version, state
                LOG.info("Serving version %d from %s", number, printable(folder))
                break
        return errors

    def _candidates(self) -> Iterator[tuple[int, str]]:
        if model_files.message_path(self.folder):
            name = filesystem.split(self.folder.rstrip("/"))[1]
            yield int(name) if _NUMBER.fullmatch(name) else 1, self.folder
        elif filesystem.is_folder(self.folder):
            for name in filter(_NUMBER.fullmatch, filesystem.list_folder(self.folder)):
                if model_files.message_path(folder := filesystem.join(self.folder, name)):
                    yield int(name), folder


def _files(folder: str) -> Iterator[Any]:
    """Changes while a version is still being copied in."""
    for name in model_files.files_under(folder):
        yield name, filesystem.status(filesystem.join(folder, name))
