"""`fingerprint.pb`: hashes that tell one SavedModel from another without loading either."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, fields
from typing import Any

from thinflow.formats import filesystem, messages, protos
from thinflow.persistence import model_files


@dataclass
class Fingerprint:
    """Hashes of a model's whole message, graph, signatures, objects and checkpoint index."""

    saved_model_checksum: int | None = None
    graph_def_program_hash: int | None = None
    signature_def_hash: int | None = None
    saved_object_graph_hash: int | None = None
    checkpoint_hash: int | None = None
    version: Any = None

    @classmethod
    def from_proto(cls, proto: Any) -> Fingerprint:
        """The fingerprint in a `FingerprintDef`, or in its bytes."""
        if isinstance(proto, bytes):
            proto = messages.parse_binary(protos.FingerprintDef, proto, "The fingerprint")
        return cls(*(getattr(proto, field.name) for field in fields(cls)))

    def singleprint(self) -> str:
        """One text that is the same for two saves of the same model."""
        return "/".join(map(str, list(asdict(self).values())[1:5]))


def read_fingerprint(export_dir: filesystem.Path) -> Fingerprint:
    """The fingerprint of the model in a folder."""
    path = filesystem.join(export_dir, model_files.FINGERPRINT)
    if not filesystem.exists(path):
        raise FileNotFoundError(f"The model has no fingerprint: {path} does not exist.")
    return Fingerprint.from_proto(messages.read_message(protos.FingerprintDef, path))


def _hash(*contents: Any) -> int:
    digest = hashlib.blake2b(digest_size=8)
    for each in contents:
        digest.update(
            each if isinstance(each, bytes) else each.SerializeToString(deterministic=True)
        )
    return int.from_bytes(digest.digest(), "little")


def make_fingerprint(content: bytes, meta_graph: Any, index: bytes) -> bytes:
    """The file for a model with this serialised message, meta graph and checkpoint index."""
    signatures = meta_graph.signature_def
    named = (part for key in sorted(signatures) for part in (key.encode(), signatures[key]))
    return protos.FingerprintDef(
        saved_model_checksum=_hash(content),
        graph_def_program_hash=_hash(meta_graph.graph_def),
        signature_def_hash=_hash(*named),
        saved_object_graph_hash=_hash(meta_graph.object_graph_def),
        checkpoint_hash=_hash(index),
        version={"producer": 1},
    ).SerializeToString()
