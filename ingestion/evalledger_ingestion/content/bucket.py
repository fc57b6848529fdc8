"""Keeps blobs in an S3-compatible bucket. boto3 finds the endpoint and the credentials, as it does for any program."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from evalledger_ingestion.content.blob_store import BlobStoreError
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:/[A-Za-z0-9_][A-Za-z0-9_.-]*)*)/?")
_CLIENT = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=40,
    # Not every compatible server takes the optional checksums, and each object is authenticated when it is read.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# One part at a time, so an upload holds a few parts in memory whatever its size.
_TRANSFER = TransferConfig(use_threads=False, preferred_transfer_client="classic")


@contextmanager
def _as_store_errors() -> Iterator[None]:
    """Turns boto3's errors into ours.

    The message reaches clients, so it has the kind of failure and not the endpoint.
    """
    try:
        yield
    except ClientError as error:
        if (code := error.response.get("Error", {}).get("Code")) in ("NoSuchKey", "404"):
            raise FileNotFoundError from None
        raise BlobStoreError(
            "bucket_unavailable", f"the content bucket answered {code} to {error.operation_name}"
        ) from error
    except (BotoCoreError, HTTPError) as error:
        raise BlobStoreError(
            "bucket_unavailable",
            f"cannot reach the content bucket ({type(error).__name__}); try again, or check the AWS_ variables",
        ) from error


class _BlockReader(io.RawIOBase):
    """A readable file over a sequence of blocks."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        room = memoryview(buffer)
        block = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(room), len(block))
        room[:size] = block[:size]
        self._rest = block[size:]
        return size


class BucketBlobStore:
    """The blob store at a URL of the form `s3://bucket/prefix`."""

    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if not parts:
            raise BadInputError("invalid_setting", "EVALLEDGER_CONTENT_URL must be of the form s3://bucket/prefix")
        self._bucket = parts[1]
        self._prefix = f"{parts[2]}/".lstrip("/")
        try:
            self._client = boto3.Session().client("s3", config=_CLIENT)
        except (BotoCoreError, ValueError) as error:
            raise BadInputError("invalid_setting", f"the AWS settings cannot be used: {error}") from None

    def put(self, name: str, blocks: Iterable[bytes]) -> None:
        with _as_store_errors(), io.BufferedReader(_BlockReader(blocks)) as source:
            self._client.upload_fileobj(source, self._bucket, self._prefix + name, Config=_TRANSFER)

    def get(self, name: str, size: int) -> Iterator[bytes]:
        with (
            _as_store_errors(),
            closing(self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"]) as body,
        ):
            yield from iter(partial(io.BufferedReader(_BlockReader(body.iter_chunks(size))).read, size), b"")

    def has(self, name: str) -> bool:
        """Says whether the blob exists.

        It lists, because the answer to a HEAD does not tell a missing bucket from a missing object.
        """
        folder, _, last = name.rpartition("/")
        return last in self.names(folder, last)

    def names(self, folder: str, start: str = "") -> set[str]:
        under = f"{self._prefix}{folder}/"
        with _as_store_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=under + start, Delimiter="/"
            )
            return {one["Key"].removeprefix(under) for page in pages for one in page.get("Contents", ())} - {""}

    def remove(self, name: str) -> None:
        with _as_store_errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def keeps_versions(self) -> bool | None:
        """Says whether the bucket keeps old versions of what is removed. Returns None if it will not say."""
        with _as_store_errors():
            try:
                return "Status" in self._client.get_bucket_versioning(Bucket=self._bucket)
            except ClientError:
                return None
