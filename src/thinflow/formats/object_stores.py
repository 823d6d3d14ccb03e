"""S3, Cloud Storage and web servers, where they differ from a file system with real folders.

A store has only objects. A folder exists while an object's name starts with `folder/`, and an
empty object of just that name keeps an empty one. Buckets are never created or deleted here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from fsspec.asyn import sync

from thinflow.formats.remote_files import Info, RemoteFiles, Reply


def _is_bucket(path: str) -> bool:
    return "/" not in path.partition("://")[2].strip("/")


def _range(start: int, end: int) -> str:
    return f"bytes={start}-{end - 1}"


class BucketFiles(RemoteFiles):
    """Any store whose paths start with a bucket."""

    def _make_missing_folder(self, path: str) -> None:
        if _is_bucket(path):
            raise FileNotFoundError(None, "No such bucket")
        self.make_folders(path.rstrip("/").rpartition("/")[0])
        self._add_folder(path.rstrip("/"))

    def _remove_empty_folder(self, path: str) -> None:
        if not _is_bucket(path):
            with contextlib.suppress(FileNotFoundError):
                self._drop_folder(path.rstrip("/"))

    def _add_folder(self, path: str) -> None:
        super()._make_missing_folder(path)

    def _drop_folder(self, path: str) -> None:
        super()._remove_empty_folder(path)


class _MarkedFiles(BucketFiles):
    """A store whose client leaves the objects that mark folders to its caller."""

    def _add_folder(self, path: str) -> None:
        with self._client(path) as system:
            system.pipe_file(path + "/", b"")

    def _drop_folder(self, path: str) -> None:
        with self._client(path) as system:
            system.rm_file(path + "/")


class S3Files(_MarkedFiles):
    """`s3://`, through s3fs."""

    def _keys_under(self, path: str, **options: str) -> Iterator[str]:
        """The rest of the name of each object, and with a `Delimiter` of each folder."""
        with self._client(path) as system:
            bucket, key, _ = system.split_path(path.rstrip("/"))
            prefix = key and key + "/"
            options |= {"Bucket": bucket, "Prefix": prefix, **system.req_kw}
            while True:
                page = system.call_s3("list_objects_v2", **options)
                yield from (each["Key"][len(prefix) :] for each in page.get("Contents", ()))
                yield from (one["Prefix"][len(prefix) :] for one in page.get("CommonPrefixes", ()))
                if not page.get("IsTruncated"):
                    return
                options["ContinuationToken"] = page["NextContinuationToken"]

    def list_folder(self, path: str) -> list[str]:
        names = {key.rstrip("/") for key in self._keys_under(path, Delimiter="/")}
        if not names and not self.status(path).is_directory:
            raise NotADirectoryError(path)
        return list(names - {""})

    def remove_tree(self, path: str) -> None:
        if not self.status(path).is_directory:
            self.remove(path)
            return
        with self._client(path) as system:
            bucket, key, _ = system.split_path(path.rstrip("/"))
            for rest in sorted(self._keys_under(path), reverse=True):
                system.call_s3("delete_object", Bucket=bucket, Key=(key and key + "/") + rest)

    def _request(self, path: str, info: Info, start: int, end: int) -> Reply:
        with self._client(path) as system:
            bucket, key, version = system.split_path(path)
            options = system.req_kw | ({"VersionId": version} if version else {})
            found = system.call_s3(
                "get_object", Bucket=bucket, Key=key, Range=_range(start, end), **options
            )

            async def receive() -> bytes:
                with contextlib.closing(found["Body"]) as body:
                    try:
                        return await body.read()
                    except Exception:  # The connection broke, so the caller asks again.
                        return b""

            return Reply(sync(system.loop, receive), found.get("ContentRange"), found.get("ETag"))


class CloudStorageFiles(_MarkedFiles):
    """`gs://`, through gcsfs."""

    def _request(self, path: str, info: Info, start: int, end: int) -> Reply:
        if info.get("storageClass") == "RAPID":  # A zonal bucket is read over gRPC only.
            return super()._request(path, info, start, end)
        with self._client(path) as system:
            asked = {"Range": _range(start, end)}
            headers, content = system.call("GET", system.url(path), headers=asked)
        return Reply(content, headers.get("Content-Range"), headers.get("X-Goog-Generation"))


class WebFiles(RemoteFiles):
    """`http://` and `https://`."""

    def _request(self, path: str, info: Info, start: int, end: int) -> Reply:
        with self._client(path) as system:
            asked = {"Range": _range(start, end), "Accept-Encoding": "identity"}
            options = system.kwargs | {"headers": system.kwargs.get("headers", {}) | asked}

            async def receive() -> Reply:
                session = await system.set_session()
                async with session.get(system.encode_url(path), **options) as answer:
                    answer.raise_for_status()
                    stated = map(answer.headers.get, ("Content-Range", "ETag"))
                    return Reply(await answer.read(), *stated)

            return sync(system.loop, receive)
