"""Strings that stand for resources, for the ops of TensorFlow 1 that pass a resource as text."""

from __future__ import annotations

import secrets
import weakref
from typing import TypeVar

from thinflow.core.errors import NotFoundError
from thinflow.core.resources import Resource

_Kind = TypeVar("_Kind", bound=Resource)
_tokens: weakref.WeakKeyDictionary[Resource, bytes] = weakref.WeakKeyDictionary()
_resources: weakref.WeakValueDictionary[bytes, Resource] = weakref.WeakValueDictionary()


def token_of(resource: Resource) -> bytes:
    """The string for a resource. It does not keep the resource alive."""
    token = _tokens.setdefault(resource, secrets.token_hex(16).encode())
    _resources[token] = resource
    return token


def resource_of(token: bytes, kind: type[_Kind], what: str) -> _Kind:
    """The resource that a string stands for."""
    found = _resources.get(token)
    if not isinstance(found, kind):
        raise NotFoundError.of(f"{token[:80]!r} is not the handle of {what} of an open session.")
    return found
