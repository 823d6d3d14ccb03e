"""A file system in which env://NAME holds the value of an environment variable."""

import io
import os

import fsspec


class EnvFiles(fsspec.AbstractFileSystem):
    interface_version = 1
    protocol = "env"

    def ls(self, path, detail=True, **options):
        path = self._strip_protocol(path)
        names = [name for name in sorted(os.environ) if path in ("", name)]
        if not names:
            raise FileNotFoundError(path)
        entries = [{"name": n, "type": "file", "size": len(self._content(n))} for n in names]
        return entries if detail else names

    def _content(self, name):
        return os.fsencode(os.environ[name])

    def _open(self, path, mode="rb", **options):
        if mode != "rb":
            raise PermissionError(f"env://{path} can only be read")
        return io.BytesIO(self._content(self.info(path)["name"]))
