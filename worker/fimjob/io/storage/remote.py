"""A `Directory` on S3 or Google Cloud Storage, through obstore, which has the conditional PUT that Arrow lacks."""

import functools
import io
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import ObjectStore

from fimjob.errors import InvalidInput, StorageError
from fimjob.io.storage.client import RETRY_TIMEOUT, connect, describe_store_error
from fimjob.io.storage.directory import Access, Directory, Entry, PendingFile, RangeReader
from fimjob.io.storage.upload import MAX_PARTS, PART_BYTES, VERSION_TOKEN_KEY, Upload

Settings = tuple[tuple[str, str], ...]

# The cooldown deadline and cause per bucket after a slow failure. Otherwise each cleanup request would time out too.
_recent_failures: dict[tuple[str, Settings], tuple[float, str]] = {}
_COOLDOWN_SECONDS = 5
_connect_lock = threading.Lock()


def open_remote(url: str) -> Directory:
    """The directory at `s3://bucket/path` or `gs://bucket/path`."""
    scheme, _, location = url.partition("://")
    bucket, _, path = location.partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise InvalidInput(f"{url!r} names no bucket")
    return RemoteDirectory(f"{scheme}://{bucket}", _validate_key(path.rstrip("/"), url))


def _validate_key(key: str, url: str) -> str:
    """The key, if obstore can address it."""
    if key and ({"", ".", ".."} & set(key.split("/")) or not re.fullmatch(r"[^\x00-\x1f\x7f\ud800-\udfff]*", key)):
        raise InvalidInput(f"cannot use {url!r}: an object's path must not hold //, /./, /../ or control characters")
    return key


def _get_store(bucket: str) -> ObjectStore:
    """The bucket's client. It is made anew if its settings have changed, as they may in a notebook."""
    if _get_owner_pid() != os.getpid():
        raise StorageError(
            "this process was forked from one that had used an object store, and the store's client cannot work "
            'after a fork. Start processes with multiprocessing.get_context("spawn") or "forkserver"'
        )
    with _connect_lock:
        return _get_cached_client(bucket, _read_settings())


@functools.cache
def _get_owner_pid() -> int:
    """The process in which obstore started its threads. A forked child lacks them, and would wait for them for ever."""
    return os.getpid()


@functools.lru_cache(64)
def _get_cached_client(bucket: str, settings: Settings) -> ObjectStore:
    return connect(bucket)


def _read_settings() -> Settings:
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "SSL_CERT_")))


class RemoteDirectory(Directory):
    """The objects whose keys start with `prefix/`."""

    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self.url = f"{bucket}/{prefix}".rstrip("/")

    def __truediv__(self, name: str) -> RemoteDirectory:
        return RemoteDirectory(self._bucket, self._to_key(name))

    @contextmanager
    def open_reader(self, name: str, expected: Entry | None = None, *, end: int = 0) -> Iterator[BinaryIO]:
        with self._request("read", name) as store:
            metadata = store.head(self._to_key(name))
            if expected and self._to_entry(metadata) != expected:
                raise OSError("it has changed")

            # obstore's own reader cannot ask for one version, so it would mix an object with its replacement.
            def download(start: int, size: int) -> Any:
                end = start + min(size, PART_BYTES)
                options: obstore.GetOptions = {"range": (start, end), "if_match": metadata["e_tag"]}
                try:
                    return store.get(self._to_key(name), options=options).bytes()
                except PreconditionError:
                    raise OSError("it was replaced while it was being read") from None

            yield io.BufferedReader(RangeReader(min(metadata["size"], end or metadata["size"]), download), 1 << 20)

    def read(self, name: str) -> bytes | None:
        with self._request("read", name) as store, suppress(FileNotFoundError):
            return store.get(self._to_key(name)).bytes().to_bytes()
        return None

    def get_entry(self, name: str) -> Entry | None:
        with self._request("read", name) as store, suppress(FileNotFoundError):
            return self._to_entry(store.head(self._to_key(name)))
        return None

    def get_version_token(self, name: str) -> str | None:
        with self._request("read", name) as store, suppress(FileNotFoundError):
            return store.get(self._to_key(name), options={"head": True}).attributes.get(VERSION_TOKEN_KEY)
        return None

    @contextmanager
    def create_pending_file(
        self, name: str, access: Access | None = None, *, size: int = 0, memory: int = 0
    ) -> Iterator[PendingFile]:
        part_bytes = max(PART_BYTES, min(-(-size // MAX_PARTS), memory // 2))
        with self._request("write", name) as store:
            upload = Upload(store, self._to_key(name), part_bytes, lambda: self.exists(name))
            cancel_timeout = 30.0
            try:
                yield upload
            except KeyboardInterrupt:
                cancel_timeout = 1.0
                raise
            finally:
                upload.cancel(cancel_timeout)

    def create(self, name: str, data: bytes) -> bool:
        with self._request("write", name) as store, suppress(AlreadyExistsError):
            store.put(self._to_key(name), data, mode="create")
            return True
        # A retried request can conflict with its own first attempt.
        return self.read(name) == data

    def list_files(self) -> Iterator[Entry]:
        with self._request("list", "") as store:
            for page in store.list(self._prefix, chunk_size=1000):
                yield from map(self._to_entry, page)

    def list_children(self) -> list[str]:
        with self._request("list", "") as store:
            listing = store.list_with_delimiter(self._prefix)
            # Some stores go on listing a directory for a while after its last object has gone.
            keys = [prefix for prefix in listing["common_prefixes"] if any(store.list(prefix, chunk_size=1))]
        keys += [metadata["path"] for metadata in listing["objects"]]
        return sorted(name for key in keys if (name := self._to_name(key)))

    def move(self, name: str, new_name: str) -> bool:
        # Stores differ in how they answer the copy of a missing object.
        if not self.exists(name):
            return False
        with self._request("write", new_name) as store, suppress(FileNotFoundError):
            store.rename(self._to_key(name), self._to_key(new_name), overwrite=True)
            return True
        return False

    def remove(self, names: Iterable[str]) -> None:
        keys = [self._to_key(name) for name in names]
        with self._request("remove files from", "") as store:
            # S3 removes a thousand keys in a request, missing or not. Google stops at the first missing one.
            for batch in [keys] if self._bucket.startswith("s3:") else [[key] for key in keys]:
                with suppress(FileNotFoundError):
                    store.delete(batch)

    def clear(self) -> None:
        self.remove([entry.name for entry in self.list_files()])

    def remove_if_empty(self) -> None:
        """An object store has no empty directories."""

    def _to_entry(self, metadata: obstore.ObjectMeta) -> Entry:
        stamp = (metadata["e_tag"] or "").strip('"') or metadata["last_modified"].isoformat()
        return Entry(self._to_name(metadata["path"]), metadata["size"], stamp)

    def _to_key(self, name: str) -> str:
        return _validate_key(f"{self._prefix}/{name}".strip("/"), f"{self.url}/{name}")

    def _to_name(self, key: str) -> str:
        return key.removeprefix(self._prefix).strip("/")

    @contextmanager
    def _request(self, verb: str, name: str) -> Iterator[ObjectStore]:
        def create_error(cause: object) -> StorageError:
            return StorageError(f"cannot {verb} {(self / name).url}: {cause}")

        start = time.monotonic()
        client = (self._bucket, _read_settings())
        cooldown_end, cause = _recent_failures.get(client, (0.0, ""))
        if start < cooldown_end:
            raise create_error(cause)
        try:
            store = _get_store(self._bucket)
        except StorageError as error:
            _recent_failures[client] = time.monotonic() + _COOLDOWN_SECONDS, str(error)
            raise create_error(error) from None
        try:
            yield store
        except (BaseError, OSError) as error:
            if time.monotonic() - start > RETRY_TIMEOUT.total_seconds():
                _recent_failures[client] = (
                    time.monotonic() + _COOLDOWN_SECONDS,
                    "the store has not answered for minutes",
                )
            raise create_error(describe_store_error(error)) from None
