"""Files on a local disk or on S3, written atomically."""

import errno
import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from simyard.errors import NotFoundError, OptionError, StoreError, StoreUnreachableError

S3 = "s3://"
MAX_JSON_BYTES = 1 << 30

_URL_SCHEME = re.compile(r"[\w+.:-]+://")  # with fsspec's chains, such as simplecache::s3://


@dataclass(frozen=True)
class StorePath:
    """The path of a file or directory in a store. It need not exist."""

    filesystem: fsspec.AbstractFileSystem
    path: str

    @staticmethod
    def from_location(location: str | Path) -> "StorePath":
        """Parse a user's s3:// URL or local path. A client's path goes through `resolve_inside`.

        A local path is literal: no character in it is expanded or treated as a pattern.
        """
        text = str(location)
        if not text or "\0" in text:
            raise OptionError(f"{text!r:.200} is not a valid path")
        if text.startswith(S3):
            try:
                return _S3Path.from_bucket_path(text.removeprefix(S3))
            except ValueError as error:
                raise OptionError(f"cannot use {text}: {error}") from None
        scheme = _URL_SCHEME.match(text)
        if scheme:
            raise OptionError(
                f"unsupported URL scheme {scheme[0]!r} in {text!r:.200};"
                f" give a local path or {S3}BUCKET/PATH"
            )
        path = Path(text).absolute()  # fsspec expands "~" and "file:" in relative paths only
        # Only ".." needs symlinks resolved. Other paths keep the names that the user gave.
        return StorePath(
            LocalFileSystem(), os.path.realpath(path) if ".." in path.parts else str(path)
        )

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        """The filesystem to use in the current process."""
        return self.filesystem

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.local else str(self.fs.unstrip_protocol(self.path))

    @property
    def local(self) -> Path | None:
        """The path on the local disk, or None for a remote store."""
        return Path(self.path) if isinstance(self.filesystem, LocalFileSystem) else None

    def resolve_inside(self, path: str) -> Self:
        """Resolve a client's `path`, which is absolute or relative to this directory.

        Raises OptionError if the result is outside this directory.
        """
        if _is_plain_path(path):
            resolve = os.path.realpath if self.local else posixpath.normpath
            root, resolved = resolve(self.path), resolve(posixpath.join(self.path, path))
            if posixpath.commonpath([root, resolved]) == root:
                return replace(self, path=resolved)
        raise self._create_outside_error(path)

    def is_file(self) -> bool:
        """Return whether a file exists at this path."""
        return bool(self.fs.isfile(self.path))

    def list_names(self) -> list[str]:
        """Return the sorted names of the non-hidden entries, or [] if the directory is missing."""
        with suppress(NotFoundError), self._translate_errors("list"):
            names = map(posixpath.basename, self.fs.ls(self.path, detail=False))
            return sorted(name for name in names if name and not name.startswith("."))
        return []

    def read(self, max_bytes: int | None = None) -> bytes:
        """Return the file's content.

        A local file must be a regular one of at most `max_bytes`, which defaults to half of the
        machine's memory, since decoding it makes a copy.
        """
        with self._translate_errors("read"):
            if self.local:
                self._check_local_file(self.local.stat(), max_bytes)
            return bytes(self.fs.cat_file(self.path))

    def read_json(self) -> Any:
        """Return the file's parsed JSON. Raises StoreError if it is invalid."""
        content = self.read(MAX_JSON_BYTES)
        try:
            return json.loads(content)
        except (ValueError, RecursionError) as error:
            raise StoreError(f"{self} is damaged: {error}") from None

    def create_directory(self) -> None:
        """Create this directory and its parents, unless they exist."""
        with self._translate_errors("create the directory"):
            self.fs.makedirs(self.path, exist_ok=True)

    def write(self, data: bytes) -> None:
        """Write `data` atomically, through a temporary file in the same directory."""
        directory, name = posixpath.split(self.path)
        temporary_file = replace(self, path=posixpath.join(directory, f".{name}.partial"))
        replace(self, path=directory).create_directory()
        try:
            with self._translate_errors("write"):
                with self.fs.open(temporary_file.path, "wb") as file:
                    file.write(data)
                    if self.local:
                        file.flush()
                        os.fsync(file.fileno())
                self.fs.mv(temporary_file.path, self.path)
        except StoreError:
            with suppress(StoreError):
                temporary_file.remove()
            raise

    def append(self, data: bytes) -> None:
        """Append `data` non-atomically, for a local file that is read while it grows."""
        with self._translate_errors("write"), self.fs.open(self.path, "ab") as file:
            file.write(data)

    def write_json(self, value: object) -> None:
        """Write `value` atomically as JSON."""
        self.write(json.dumps(value, indent=1).encode())

    def remove(self) -> None:
        """Delete the file, if it exists."""
        with suppress(NotFoundError), self._translate_errors("remove"):
            self.fs.rm_file(self.path)

    def _check_local_file(self, status: os.stat_result, max_bytes: int | None) -> None:
        if not stat.S_ISREG(status.st_mode):
            raise StoreError(f"cannot read {self}: it is not a regular file")
        if max_bytes is None:
            max_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        if status.st_size > max_bytes:
            raise StoreError(
                f"cannot read {self}: it has {status.st_size:,} bytes (limit: {max_bytes:,})"
            )

    def _create_outside_error(self, path: str) -> OptionError:
        return OptionError(f"{path!r:.200} is not a path inside the run store {self}")

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        """Convert an OSError into a NotFoundError or StoreError that names `action`."""
        try:
            yield
        except OSError as error:
            error_type = NotFoundError if isinstance(error, FileNotFoundError) else StoreError
            raise error_type(f"cannot {action} {self}: {error.strerror or error}") from None


class _S3Path(StorePath):
    """A path on S3. The standard AWS_ environment variables set the endpoint and credentials."""

    @classmethod
    def from_bucket_path(cls, path: str) -> Self:
        path = posixpath.normpath(f"/{path}").strip("/")
        if not path:
            raise ValueError(f"name a bucket, as in {S3}BUCKET/runs")
        if "?" in path:
            raise ValueError("an S3 path must not contain '?', which would start a query")
        try:
            return cls(_get_s3_filesystem(), path)
        except ImportError:
            raise ValueError("it needs the 's3' extra: run pip install '.[s3]'") from None

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        # fsspec caches one instance per process. The parent's instance fails after a fork.
        return _get_s3_filesystem()

    def __str__(self) -> str:
        return S3 + self.path

    def resolve_inside(self, path: str) -> Self:
        url = path if path.startswith(S3) else f"{self}/{path}"
        resolved = posixpath.normpath(url.removeprefix(S3))
        # s3fs cuts a version off at "?", and some servers take a backslash for a slash.
        is_plain = _is_plain_path(path.removeprefix(S3)) and not {"?", "\\"} & set(path)
        if is_plain and not path.startswith("/") and f"{resolved}/".startswith(f"{self.path}/"):
            return replace(self, path=resolved)
        raise self._create_outside_error(path)

    def is_file(self) -> bool:
        """Return whether the object exists. Raises StoreUnreachableError during an outage.

        fsspec's `isfile` would return False then, so a run would appear to be deleted.
        """
        with suppress(NotFoundError), self._translate_errors("look for"):
            return bool(self.fs.info(self.path)["type"] == "file")
        return False

    def create_directory(self) -> None:
        """Do nothing, since S3 has no directories."""

    def write(self, data: bytes) -> None:
        with self._translate_errors("write"):
            self.fs.pipe_file(self.path, data)  # S3 writes are atomic

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        from aiohttp import ClientError
        from botocore import exceptions  # type: ignore[import-untyped]

        connection_errors = (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            ClientError,
            TimeoutError,
        )
        with super()._translate_errors(action):
            try:
                yield
            except (*connection_errors, exceptions.BotoCoreError, OSError, ValueError) as error:
                # s3fs maps HTTP 5xx responses to these error numbers.
                is_server_error = getattr(error, "errno", None) in (errno.EBUSY, errno.EREMOTEIO)
                if isinstance(error, connection_errors) or is_server_error:
                    cause = str(error) or "the request timed out"
                    raise StoreUnreachableError(f"cannot {action} {self}: {cause}") from None
                if isinstance(error, OSError):
                    raise
                raise StoreError(f"cannot {action} {self}: {error}") from None


def _is_plain_path(path: str) -> bool:
    return path.isprintable() and 0 < len(path) <= 1024 and not _URL_SCHEME.match(path)


def _get_s3_filesystem() -> fsspec.AbstractFileSystem:
    """Return the S3 filesystem.

    Listings are not cached, since other machines change the store. botocore's retries are disabled,
    since s3fs has its own.
    """
    single_attempt_config = {"retries": {"total_max_attempts": 1}}
    return fsspec.filesystem("s3", use_listings_cache=False, config_kwargs=single_attempt_config)


def check_format(path: StorePath, version: object, newest_version: int) -> None:
    """Raise StoreError unless the `version` read from `path` is from 1 to `newest_version`."""
    if type(version) is not int or version < 1:
        raise StoreError(f"{path} is damaged: it has no valid format version")
    if version > newest_version:
        raise StoreError(
            f"{path} has format {version}, but this simyard reads up to {newest_version};"
            " upgrade it"
        )
