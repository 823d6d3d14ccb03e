"""Barriers, a key-value store and error reports, for the workers of a job. The chief holds them."""

from __future__ import annotations

from typing import Any

from thinflow.core import errors
from thinflow.distribution import cluster, messages
from thinflow.distribution.messages import Message, Reply

_values: dict[str, bytes] = {}
_awaited: dict[str, list[Reply]] = {}
_barriers: dict[str, dict[int, Reply]] = {}


def _world() -> cluster.World:
    world = cluster.world()
    if world is None:
        raise errors.FailedPreconditionError.of(
            "Coordination needs a job of several workers: thinflow run -n 2 program.py"
        )
    return world


def _ask(kind: str, name: str, timeout: float = 0, value: bytes = b"", **more: Any) -> list[bytes]:
    world = _world()
    reply = world.service.ask(0, kind, [value], name=name, **more)
    return world.result(reply, f"the key {name!r}", timeout)[1]


def set_key_value(key: str, value: bytes | str, allow_overwrite: bool = False) -> None:
    """Stores a value. A key that has one is an `AlreadyExistsError`, unless that is allowed."""
    data = value.encode() if isinstance(value, str) else value
    _ask("set", key, value=data, overwrite=allow_overwrite)


def get_key_value(key: str, timeout_in_ms: int = 0) -> bytes:
    """Waits until a key has a value, for ever if the time-out is 0, and gives it."""
    return _ask("get", key, timeout_in_ms / 1000)[0]


def try_get_key_value(key: str) -> bytes:
    """The value of a key. If it has none yet, that is a `NotFoundError`."""
    return _ask("look", key)[0]


def delete_key_value(key: str) -> None:
    """Forgets a key, and those below it such as "key/part"."""
    _ask("delete", key)


def wait_at_barrier(barrier_id: str, timeout_in_ms: int = 0) -> None:
    """Waits for every worker. When one times out, all that wait get a `DeadlineExceededError`."""
    world, what = _world(), f"the barrier {barrier_id!r}"
    reply = world.service.ask(0, "arrive", name=barrier_id)
    try:
        world.result(reply, what, timeout_in_ms / 1000)
    except errors.DeadlineExceededError:
        if not reply.done():  # The chief decides, so that all agree on whether it was passed.
            world.service.tell(0, "give up", name=barrier_id)
        world.result(reply, what)


def report_error_to_cluster(error_code: int, error_message: str) -> None:
    """Makes every worker's pending and later collectives and barriers raise this error."""
    if not errors.CANCELLED <= error_code <= errors.UNAUTHENTICATED:
        raise errors.InvalidArgumentError.of(f"{error_code} is not the code of an error.")
    _world().report(error_code, error_message)


def _set(source: int, header: dict[str, Any], parts: list[bytes]) -> None:
    key = header["name"]
    if key in _values and not header["overwrite"]:
        raise errors.AlreadyExistsError.of(f"The key {key!r} already has a value.")
    _values[key] = parts[0]
    for reply in _awaited.pop(key, ()):
        reply.set_result(({}, parts))


def _get(source: int, header: dict[str, Any], parts: list[bytes]) -> Message | Reply:
    key = header["name"]
    if key in _values:
        return {}, [_values[key]]
    _awaited.setdefault(key, []).append(reply := Reply())
    return reply


def _look(source: int, header: dict[str, Any], parts: list[bytes]) -> Message:
    if header["name"] not in _values:
        raise errors.NotFoundError.of(f"The key {header['name']!r} has no value.")
    return {}, [_values[header["name"]]]


def _delete(source: int, header: dict[str, Any], parts: list[bytes]) -> None:
    for key in [key for key in _values if f"{key}/".startswith(f"{header['name']}/")]:
        del _values[key]


def _arrive(source: int, header: dict[str, Any], parts: list[bytes]) -> Reply:
    arrived = _barriers.setdefault(header["name"], {})
    reply = arrived.setdefault(source, Reply())
    if len(arrived) == _world().size:
        for each in _barriers.pop(header["name"]).values():
            each.set_result(({}, []))
    _break_hopeless_barriers()
    return reply


def _break(name: str, kind: type[errors.OpError], reason: str) -> None:
    arrived = _barriers.pop(name)
    absent = [cluster.task_name(rank) for rank in range(_world().size) if rank not in arrived]
    for each in arrived.values():
        each.set_exception(kind.of(f"The barrier {name!r} {reason}. Missing: {', '.join(absent)}."))


def _give_up(source: int, header: dict[str, Any], parts: list[bytes]) -> None:
    if source in _barriers.get(header["name"], ()):
        _break(header["name"], errors.DeadlineExceededError, "timed out")


def _break_hopeless_barriers() -> None:
    for name, arrived in list(_barriers.items()):
        if _world().ended.keys() - arrived.keys():
            _break(name, errors.AbortedError, "waits for a worker that has ended")


messages.handlers.update(
    {"set": _set, "get": _get, "look": _look, "delete": _delete}
    | {"arrive": _arrive, "give up": _give_up}
)
cluster.when_one_ends.append(_break_hopeless_barriers)
