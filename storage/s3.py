"""A store in an S3 bucket, with boto3's own settings for credentials, region and endpoint."""

import base64
import hashlib
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from botocore import exceptions as boto_errors
from botocore.config import Config as ClientConfig
from urllib3.exceptions import HTTPError

from configs.errors import InputError
from storage.base import Entry, Store
from storage.errors import StoreRefused, StoreUnavailable

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

_Reply = TypeVar("_Reply")

RETRY_SECONDS = 10.0
"""How long one call keeps trying. Callers that can wait longer repeat it."""

_CLIENT = ClientConfig(
    # botocore retries neither a 409 nor a body that breaks off, so all retrying is done here.
    retries={"total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=30,
    max_pool_connections=32,
    # The default CRC32 trailer breaks several stores and others ignore it. Content-MD5 is checked by them all.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_ABSENT = ("NoSuchKey", "404")
_PASSING_STATUSES = (408, 409, 429)
_PASSING_CODES = ("BadDigest", "IncompleteBody", "RequestTimeout")
_NETWORK_ERRORS = (
    boto_errors.ConnectionError,
    boto_errors.HTTPClientError,
    boto_errors.IncompleteReadError,
    HTTPError,
)
_CREDENTIALS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE)"


class S3Store(Store):
    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url[len("s3://") :].partition("/")
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", self._bucket):
            raise InputError(f"{url} names no bucket: write s3://BUCKET/PREFIX, and any endpoint in AWS_ENDPOINT_URL")
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.url = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        try:
            self._client = boto3.session.Session().client("s3", config=_CLIENT)
        except (boto_errors.BotoCoreError, ValueError) as error:
            raise InputError(f"the AWS settings for {self.url} cannot be used: {error}") from error

    def get(self, key: str) -> bytes | None:
        return self._call("read", key, lambda: self._client.get_object(**self._at(key))["Body"].read(), _ABSENT)

    def exists(self, key: str) -> bool:
        return self._call("read", key, lambda: self._client.head_object(**self._at(key)), _ABSENT) is not None

    def put(self, key: str, data: bytes) -> None:
        self._put(key, data)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        return self._put(key, data, IfNoneMatch="*")

    def move(self, source: str, target: str, modified: float) -> bool:
        request = {**self._at(target), "CopySource": self._at(source)}
        if self._call("write", target, lambda: self._client.copy_object(**request), _ABSENT) is None:
            return False
        self.delete(source)
        return True

    def delete(self, key: str) -> None:
        self._call("delete", key, lambda: self._client.delete_object(**self._at(key)), _ABSENT)

    def list(self, folder: str = "") -> Iterator[Entry]:
        for page in self._pages(folder):
            for item in page.get("Contents", ()):
                yield Entry(item["Key"][len(self._prefix) :], item["Size"], item["LastModified"].timestamp())

    def folders(self, folder: str = "") -> Iterator[str]:
        for page in self._pages(folder, Delimiter="/"):
            yield from (item["Prefix"][len(self._prefix) :] for item in page.get("CommonPrefixes", ()))

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _put(self, key: str, data: bytes, **condition: str) -> bool:
        digest = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        request = {**self._at(key), "Body": data, "ContentMD5": digest, **condition}
        refusals = ("PreconditionFailed", "412") if condition else ()
        return self._call("write", key, lambda: self._client.put_object(**request), refusals) is not None

    def _pages(self, folder: str, **options: str) -> Iterator["ListObjectsV2OutputTypeDef"]:
        request: dict[str, Any] = {"Bucket": self._bucket, "Prefix": self._prefix + folder, **options}
        while page := self._call("list", folder, lambda: self._client.list_objects_v2(**request)):
            yield page
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _call(self, verb: str, key: str, request: Callable[[], _Reply], nothing: tuple[str, ...] = ()) -> _Reply | None:
        """Make a request, with backoff. None if the store answers with one of the error codes in `nothing`."""
        deadline = time.monotonic() + RETRY_SECONDS
        failure = f"cannot {verb} {self.url}/{key}"
        pause = 0.05
        while True:
            try:
                return request()
            except boto_errors.ClientError as error:
                code = error.response.get("Error", {}).get("Code", "")
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
                if code in nothing:
                    return None
                if status == 501 or (status < 500 and status not in _PASSING_STATUSES and code not in _PASSING_CODES):
                    raise StoreRefused(f"{failure}: {self._explain(code, status)}") from error
                cause = f"the store answered {status} {code}"
            except _NETWORK_ERRORS as error:
                cause = f"no answer from {self._endpoint()} ({type(error).__name__}). Check AWS_ENDPOINT_URL"
            except (boto_errors.NoCredentialsError, boto_errors.PartialCredentialsError) as error:
                raise StoreRefused(f"{failure}: no credentials were found. Set {_CREDENTIALS}") from error
            except boto_errors.BotoCoreError as error:
                raise StoreRefused(f"{failure}: {error}") from error
            if time.monotonic() + pause > deadline:
                raise StoreUnavailable(f"{failure}: {cause}")
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 2.0)

    def _endpoint(self) -> str:
        """Without any user name and password that the URL holds."""
        return re.sub(r"//[^/]*@", "//", self._client.meta.endpoint_url)

    def _explain(self, code: str, status: int) -> str:
        if code == "NoSuchBucket":
            return f"{self._endpoint()} has no bucket named {self._bucket}. Create it, or check the name"
        if code == "RequestTimeTooSkewed":
            return "this machine's clock is too far from the store's. Set it"
        if status in (401, 403):
            return f"the credentials were refused ({code}). Check {_CREDENTIALS}, and their rights to the bucket"
        if status == 501:
            return "the store does not implement this request. It must support If-None-Match on PUT, and CopyObject"
        return f"the store answered {status} {code}. Check the bucket's name, AWS_ENDPOINT_URL and AWS_DEFAULT_REGION"
