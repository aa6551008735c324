"""Replaces several files of a folder, so that a failure on the way leaves every old one in place."""

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress

from mlbatch.storage.locations import Location


def replace_files(folder: Location, files: Iterable[tuple[str, Iterable[bytes]]], new_files_like: str) -> None:
    """In order, and each in blocks. The folder itself stays, and with it its owner, group and ACL.

    A file keeps the access rights of the one that it replaces, and a new one takes those of `new_files_like`.
    """
    if folder.root:
        for name, data in files:
            (folder / name).write(b"".join(data))  # An upload that broke off would leave half a file.
        return
    drafts: dict[str, str] = {}
    try:
        for name, data in files:
            target = folder / name
            draft = target.parent / f".{target.name}.{uuid.uuid4().hex}.draft"
            drafts[target.path] = draft.path
            os.close(os.open(draft.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
            _copy_access((target if target.exists() else folder / new_files_like).path, draft.path)
            draft.put(data)
        for path, draft_path in drafts.items():
            os.replace(draft_path, path)
    finally:
        for draft_path in drafts.values():
            with suppress(OSError):
                os.unlink(draft_path)


def _copy_access(model: str, path: str) -> None:
    """Before the content is written, so that it is never open to others."""
    try:
        status = os.stat(model)
    except FileNotFoundError:
        return
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(PermissionError):  # Only root may give a file away.
                os.chown(path, owner, group)
    with suppress(FileNotFoundError, PermissionError):  # Some network file systems keep no rights at all.
        shutil.copystat(model, path)  # With the extended attributes, which hold a POSIX ACL.
        os.chmod(path, status.st_mode | 0o200)
