"""Saves over a SavedModel so that a kill leaves the old model or the new one.

A model is several files with fixed names, in a folder where others may work too. So neither the
files can be replaced one by one, nor the folder as a whole. The new files are gathered in a hidden
stage, and each name briefly becomes a link through `stage/current`, which leads to the old files.
One rename points that at the new files, and then the links become real files again.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable

from thinflow.core.errors import NotFoundError, OpError
from thinflow.formats import filesystem, local_files
from thinflow.formats.bundle import bundle_files
from thinflow.formats.filesystem import join
from thinflow.persistence import model_files
from thinflow.persistence.model_files import ASSETS, BINARY, COMMITTED, TEXT, VARIABLES

_OLD, _NEW, _CURRENT = "old", "new", "current"
_MOST_LINKS = 40

Write = Callable[[str], None]
"""Fills a folder with the files of a model, the message last."""


def replace_model(folder: filesystem.Path, write: Write) -> None:
    """Makes the model that `write` writes the one in `folder`, and touches nothing else there."""
    folder = filesystem.as_text(folder)
    local = filesystem.local_path(folder)
    if local is None:
        _replace_by_copying(folder, write)
        return
    with filesystem.translated_errors(folder):
        local = os.path.realpath(local)
        parent = os.path.dirname(local)
        if not os.path.exists(local):
            os.makedirs(parent, exist_ok=True)
            with filesystem.sole_writer(local) as was_killed:
                if was_killed:
                    filesystem.remove_leftovers([local])
                if not os.path.exists(local):
                    _create(local, write)
                    return
        os.makedirs(local, exist_ok=True)
        with filesystem.sole_writer(join(local, BINARY)):
            abandoned = model_files.stages(local)
            for stage in abandoned:
                _settle(stage, local)
            _replace_local(local, write)
            for stage in abandoned:
                shutil.rmtree(stage, ignore_errors=True)


def _create(folder: str, write: Write) -> None:
    """A new folder appears whole, so that a server which watches for it never loads a part."""
    stage = filesystem.temporary_name(folder)
    try:
        write(stage)
        if os.path.exists(folder):  # Somebody has made it meanwhile.
            _replace_local(folder, lambda new: os.rename(stage, new))
        else:
            os.rename(stage, folder)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _new_stage(folder: str) -> str:
    return filesystem.temporary_name(join(folder, model_files.STAGE))


def _superseded(folder: str, names: list[str]) -> list[str]:
    """The files of an earlier model that no file of the new one replaces."""
    found = [join(folder, TEXT), *bundle_files(join(folder, VARIABLES, VARIABLES))]
    return sorted(set(found) - {join(folder, name) for name in names})


def _remove(paths: list[str]) -> None:
    for path in paths:
        with contextlib.suppress(NotFoundError):
            filesystem.remove(path)


def _replace_local(folder: str, write: Write) -> None:
    stage = _new_stage(folder)
    os.mkdir(stage, 0o700)  # The files that it replaces may be private.
    try:
        os.symlink(_OLD, join(stage, _CURRENT))
    except OSError:  # Not every file system has links.
        os.rmdir(stage)
        _replace_by_copying(folder, write)
        return
    old, new = join(stage, _OLD), join(stage, _NEW)
    try:
        write(new)
        names = list(model_files.files_under(new))
        for name in names:
            _keep(join(folder, name), join(old, name))
            local_files.copy_permissions(join(folder, name), join(new, name))
        shutil.copymode(folder, stage)
        os.makedirs(join(folder, ASSETS), exist_ok=True)
        for name in names:
            _point(os.path.realpath(join(folder, name)), join(stage, _CURRENT, name))
        _point(join(stage, _CURRENT), new)
    finally:
        _settle(stage, folder)
    _remove(_superseded(folder, names))


def _keep(path: str, copy: str) -> None:
    if os.path.exists(path):
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        local_files.LocalFiles().duplicate(path, copy)


def _point(link: str, target: str) -> None:
    """Makes `link` lead to `target` in one step, by a path that survives moving the model."""
    folder, temporary = os.path.dirname(link), filesystem.temporary_name(link)
    os.makedirs(folder, exist_ok=True)
    os.symlink(os.path.relpath(target, folder), temporary)
    try:
        os.replace(temporary, link)
    except BaseException:
        os.remove(temporary)
        raise


def _has_links(stage: str) -> bool:
    return os.path.islink(join(stage, _CURRENT))


def _link_into(stage: str, path: str) -> str | None:
    """The link into the stage that `path` is or leads to. Those before it are the user's."""
    for _ in range(_MOST_LINKS):
        if not os.path.islink(path):
            break
        target = os.readlink(path)
        if os.path.basename(stage) in target.split(os.sep):
            return path
        path = join(os.path.realpath(os.path.dirname(path)), target)
    return None


def _settle(stage: str, folder: str) -> None:
    """Turns the links into a stage into the files that they now lead to, and removes the stage."""
    if not _has_links(stage):
        return
    new = join(stage, _NEW)
    names = list(model_files.files_under(new)) if os.path.isdir(new) else []
    for name in names:
        link, content = _link_into(stage, join(folder, name)), join(stage, _CURRENT, name)
        if link is not None and os.path.exists(content):
            temporary = filesystem.temporary_name(link)
            local_files.LocalFiles().duplicate(content, temporary)
            os.replace(temporary, link)
        elif link is not None:
            os.remove(link)
    filesystem.remove_leftovers(join(folder, name) for name in names)
    shutil.rmtree(stage)


def _replace_by_copying(folder: str, write: Write) -> None:
    """Without links, the stage stands in as the model while its files are copied into place."""
    if model_files.message_path(folder) is None:
        write(folder)
        return
    earlier = [each for each in model_files.stages(folder) if _is_committed(each)]
    stage = _new_stage(folder)
    try:
        write(stage)
        names = sorted(model_files.files_under(stage), key=BINARY.__eq__)
        filesystem.write_bytes(join(stage, COMMITTED), b"")
        for each in earlier:
            _discard(each)
        _remove([join(folder, TEXT), join(folder, BINARY)])
        filesystem.make_folders(join(folder, ASSETS))
        for name in names:
            filesystem.make_folders(filesystem.split(join(folder, name))[0])
            with filesystem.Replacement() as replacement:
                replacement.add_copy(join(stage, name), join(folder, name))
        _remove(_superseded(folder, names))
    finally:
        with contextlib.suppress(OpError):
            if model_files.own_message_path(folder) or not _is_committed(stage):
                _discard(stage)


def _is_committed(stage: str) -> bool:
    return filesystem.exists(join(stage, COMMITTED))


def _discard(stage: str) -> None:
    _remove([join(stage, COMMITTED)])
    filesystem.remove_tree(stage)
