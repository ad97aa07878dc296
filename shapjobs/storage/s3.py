"""Provides locations on S3, with one request for each operation. fsspec's methods ask for a size or a folder first."""

import errno
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import fsspec
import pyarrow as pa

from shapjobs.storage.location import FileInfo
from shapjobs.storage.remote import RemoteLocation

CONNECTIONS = 128  # botocore's default is 10
SMALL_BYTES = 2**18  # A smaller file, as most summaries are, is read without first asking for its size.
DELETED_AT_ONCE = 1000
LARGEST_COPY = 5 * 10**9  # the most bytes that S3 copies in one request


class S3Location(RemoteLocation):
    @cached_property
    def _key(self) -> str:
        with self._client() as client:  # it also knows the addresses of access points
            return client.split_path(self.url)[1]

    @property
    def _folder_key(self) -> str:
        return f"{self._key}/" if self._key else ""

    def _options(self) -> dict[str, Any]:
        protocols = (fsspec.config.conf.get(protocol, {}) for protocol in ("s3", "s3a"))
        configured = {key: value for keys in protocols for key, value in keys.get("config_kwargs", {}).items()}
        return {"config_kwargs": {"max_pool_connections": CONNECTIONS} | configured}

    def _request(self, operation: str, **parameters: Any) -> dict[str, Any]:
        with self._client() as client:
            return client.call_s3(operation, client.req_kw, Bucket=client.split_path(self.url)[0], **parameters)

    def _info(self) -> FileInfo | None:
        if not self._key:
            return None
        response = self._request("head_object", Key=self._key)
        return _file_info(response["ContentLength"], response)

    def _files(self, prefix: str) -> dict[str, FileInfo]:
        return {
            entry["Key"].removeprefix(self._folder_key): _file_info(entry["Size"], entry)
            for page in self._pages(Prefix=self._folder_key + prefix)
            for entry in page.get("Contents", ())
            if not entry["Key"].endswith("/")  # some tools write such a key to stand for a folder
        }

    def children(self) -> list[str]:
        keys = set()
        for page in self._pages(Prefix=self._folder_key, Delimiter="/"):
            keys |= {entry["Key"] for entry in page.get("Contents", ())}
            keys |= {entry["Prefix"] for entry in page.get("CommonPrefixes", ())}
        return sorted({key.removeprefix(self._folder_key).strip("/") for key in keys} - {""})

    def _pages(self, **parameters: str) -> Iterator[dict[str, Any]]:
        with suppress(FileNotFoundError):  # there is no such bucket
            while True:
                yield (page := self._request("list_objects_v2", **parameters))
                if not page.get("IsTruncated"):
                    return
                parameters["ContinuationToken"] = page["NextContinuationToken"]

    def read_bytes(self, last: int | None = None) -> bytes:
        try:
            return self._call("cat_file", start=-last if last else 0)
        except OSError as error:
            if error.errno != errno.EINVAL:  # an empty file has no range of bytes
                raise
        return super().read_bytes(last)

    def open(self) -> Any:
        tail = self.read_bytes(last=SMALL_BYTES)
        return pa.BufferReader(tail) if len(tail) < SMALL_BYTES else super().open()

    def remove_files(self, names: Collection[str]) -> None:
        ordered = sorted(names)
        batches = [ordered[start : start + DELETED_AT_ONCE] for start in range(0, len(ordered), DELETED_AT_ONCE)]
        self.map(self._remove_batch, batches)

    def _remove_batch(self, names: list[str]) -> None:
        """Delete some files in one request.

        If the server refuses that, delete them one by one, so that any error gives its cause.
        """
        with suppress(OSError):
            keys = [{"Key": self._folder_key + name} for name in names]
            if not self._request("delete_objects", Delete={"Objects": keys, "Quiet": True}).get("Errors"):
                return
        super().remove_files(names)

    def _copy_on_server(self, source: RemoteLocation, size: int) -> None:
        if size > LARGEST_COPY:
            return super()._copy_on_server(source, size)
        with source._client() as client:
            bucket, key, _ = client.split_path(source.url)
        self._request("copy_object", Key=self._key, CopySource={"Bucket": bucket, "Key": key})
        return None


def _file_info(size: int, details: dict[str, Any]) -> FileInfo:
    modified = details["LastModified"]
    return FileInfo(size, str(details.get("ETag") or modified).strip('"'), modified.timestamp())
