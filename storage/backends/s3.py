"""A store in an S3 bucket, with boto3's own settings for credentials, region and endpoint."""

import base64
import hashlib
import math
import random
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from botocore import exceptions as boto_errors
from botocore.config import Config as ClientConfig
from urllib3.exceptions import HTTPError

from katafleet.common.errors import InputError
from katafleet.storage.base import MAX_ATTEMPTS, Entry, Store
from katafleet.storage.errors import StoreRefused, StoreUnavailable

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

_Reply = TypeVar("_Reply")

RETRY_SECONDS = 10.0
"""How long one call keeps retrying. Callers that can wait longer repeat the call."""

SENTINEL_SECONDS = 10.0
"""The longest time between two checks of the sentinels, which show that the same store is still there.

They are also checked after each failed request and each listing, and before and after each create-only write, since
decisions depend on those.
"""

_CLIENT = ClientConfig(
    # botocore retries neither a 409 nor a truncated body, so all retrying is done here.
    retries={"total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=30,
    max_pool_connections=32,
    # The default CRC32 trailer breaks several stores and others ignore it. Content-MD5 is checked by them all.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_ABSENT = ("NoSuchKey",)
"""The error codes that mean "not found". A bare 404 does not: gateways send it when they cannot reach the store."""
_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")
_TRANSIENT_STATUSES = (408, 409, 429)
_TRANSIENT_CODES = ("BadDigest", "IncompleteBody", "RequestTimeout", "404")
_NETWORK_ERRORS = (
    boto_errors.ConnectionError,
    boto_errors.HTTPClientError,
    boto_errors.IncompleteReadError,
    HTTPError,
)
_CREDENTIALS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE)"
_RENEW = "Renew the credentials: a profile's are read again by themselves, and AWS_SESSION_TOKEN at the next start"


class S3Store(Store):
    """A store in an S3 bucket. Each call retries for a while, and the store's identity is checked regularly."""

    def __init__(self, url: str) -> None:
        self._bucket, _, prefix = url[len("s3://") :].partition("/")
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", self._bucket):
            raise InputError(f"{url} names no bucket: write s3://BUCKET/PREFIX, and any endpoint in AWS_ENDPOINT_URL")
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.url = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        self._client = self._new_client()
        self._sentinel_due = -math.inf

    def _new_client(self) -> "S3Client":
        try:
            return boto3.session.Session().client("s3", config=_CLIENT)
        except (boto_errors.BotoCoreError, ValueError) as error:
            raise InputError(f"the AWS settings for {self.url} cannot be used: {error}") from error

    def get(self, key: str) -> bytes | None:
        return self._call("read", key, partial(self._read, key), _ABSENT)

    def get_start(self, key: str, size: int) -> bytes | None:
        return self._call("read", key, partial(self._read_start, key, size), _ABSENT)

    def exists(self, key: str) -> bool:
        return self.get_start(key, 1) is not None  # HEAD has no error body to tell a missing key from a bad bucket

    def put(self, key: str, data: bytes) -> None:
        self._put(key, data)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        self._verify_sentinels()
        if won := self._put(key, data, IfNoneMatch="*"):
            self._confirm_written(key)
        return won

    def move(self, source: str, target: str, modified: float) -> bool:
        request = {**self._at(target), "CopySource": self._at(source)}
        if self._call("write", target, lambda: self._client.copy_object(**request), _ABSENT) is None:
            return False
        self._confirm_written(target)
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

    def _confirm_written(self, key: str) -> None:
        """Raises `StoreUnavailable` unless a written key can be read. A gateway may have sent the write elsewhere."""
        if not any(self.exists(key) for _ in range(MAX_ATTEMPTS)):
            raise StoreUnavailable(f"cannot write {self.url}/{key}: the store says it is written, and does not have it")

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _read(self, key: str, **options: Any) -> bytes:
        return self._client.get_object(**self._at(key), **options)["Body"].read()

    def _read_start(self, key: str, size: int) -> bytes:
        try:
            return self._read(key, Range=f"bytes=0-{size - 1}")
        except boto_errors.ClientError as error:
            if _code_of(error) == "InvalidRange":
                return b""
            raise

    def _put(self, key: str, data: bytes, **condition: str) -> bool:
        digest = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        request = {**self._at(key), "Body": data, "ContentMD5": digest, **condition}
        refusals = ("PreconditionFailed", "412") if condition else ()
        reply = self._call("write", key, lambda: self._client.put_object(**request), refusals, decides=bool(condition))
        return reply is not None

    def _pages(self, folder: str, **options: str) -> Iterator["ListObjectsV2OutputTypeDef"]:
        request: dict[str, Any] = {"Bucket": self._bucket, "Prefix": self._prefix + folder, **options}
        while page := self._call("list", folder, lambda: self._client.list_objects_v2(**request), decides=True):
            yield page
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _call(
        self, verb: str, key: str, request: Callable[[], _Reply], expected: tuple[str, ...] = (), decides: bool = False
    ) -> _Reply | None:
        """Makes a request, and then checks the sentinels if that is due or if a decision depends on the reply."""
        reply = self._retried(verb, key, request, expected)
        if decides or time.monotonic() > self._sentinel_due:
            self._verify_sentinels()
        return reply

    def _verify_sentinels(self) -> None:
        self._sentinel_due = -math.inf
        self._check_sentinels(lambda key: self._retried("read", key, partial(self._read, key), _ABSENT))
        self._sentinel_due = time.monotonic() + SENTINEL_SECONDS

    def _retried(self, verb: str, key: str, request: Callable[[], _Reply], expected: tuple[str, ...]) -> _Reply | None:
        """Makes a request, retrying with backoff. Returns None if the error code is one of the `expected` ones."""
        deadline = time.monotonic() + RETRY_SECONDS
        failure = f"cannot {verb} {self.url}/{key}"
        pause = 0.05
        while True:
            try:
                return request()
            except boto_errors.ClientError as error:
                code = _code_of(error)
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
                if code in expected:
                    return None
                self._sentinel_due = -math.inf
                if code in _EXPIRED or (status in (400, 403) and "expired" in str(error).lower()):
                    raise self._expired(failure) from error
                if status == 501 or (
                    status < 500 and status not in _TRANSIENT_STATUSES and code not in _TRANSIENT_CODES
                ):
                    raise StoreRefused(f"{failure}: {self._explain(code, status)}") from error
                cause = f"the store answered {status} {code}"
                if code == "404":
                    cause = (
                        f"{self._endpoint()} answered 404, and not as S3 does. Check AWS_ENDPOINT_URL and any gateway"
                    )
            except _NETWORK_ERRORS as error:
                self._sentinel_due = -math.inf
                cause = f"no answer from {self._endpoint()} ({type(error).__name__}). Check AWS_ENDPOINT_URL"
                if isinstance(error, boto_errors.SSLError):
                    cause += ". If the store's certificate is from a private CA, set AWS_CA_BUNDLE to that CA's file"
            except (boto_errors.NoCredentialsError, boto_errors.PartialCredentialsError) as error:
                raise StoreRefused(f"{failure}: no credentials were found. Set {_CREDENTIALS}") from error
            except boto_errors.BotoCoreError as error:
                raise StoreRefused(f"{failure}: {error}") from error
            except RuntimeError as error:  # botocore raises this for credentials that are past their expiry time
                if "expired" not in str(error):
                    raise
                raise self._expired(failure) from error
            if time.monotonic() + pause > deadline:
                raise StoreUnavailable(f"{failure}: {cause}")
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 2.0)

    def _expired(self, failure: str) -> StoreRefused:
        self._client = self._new_client()  # a client reads the credentials file only once
        return StoreRefused(f"{failure}: the session token has expired. {_RENEW}")

    def _endpoint(self) -> str:
        """Returns the endpoint's URL, without any user name and password."""
        return re.sub(r"//[^/]*@", "//", self._client.meta.endpoint_url)

    def _explain(self, code: str, status: int) -> str:
        if code == "NoSuchBucket":
            return f"{self._endpoint()} has no bucket named {self._bucket}. Create it, or check the name"
        if code == "InvalidTokenId":
            return f"the session token has expired or is wrong ({code}). {_RENEW}"
        if code == "InvalidAccessKeyId":  # also how a server that has dropped temporary credentials answers
            return f"the credentials were refused as unknown or expired ({code}). Check {_CREDENTIALS}"
        if code == "RequestTimeTooSkewed":
            return "this machine's clock is too far from the store's. Set it"
        if status in (401, 403):
            return f"the credentials were refused ({code}). Check {_CREDENTIALS}, and their rights to the bucket"
        if status == 501:
            return "the store does not implement this request. It must support If-None-Match on PUT, and CopyObject"
        return f"the store answered {status} {code}. Check the bucket's name, AWS_ENDPOINT_URL and AWS_DEFAULT_REGION"


def _code_of(error: boto_errors.ClientError) -> str:
    """Returns S3's code for the error, or the HTTP status if the response has no code."""
    return error.response.get("Error", {}).get("Code") or str(error.response["ResponseMetadata"]["HTTPStatusCode"])
