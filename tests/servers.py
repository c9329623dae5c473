"""A real MinIO on loopback, and a proxy in front of it that injects faults."""

import http.client
import os
import secrets
import socket
import subprocess
import threading
import time
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support import SERVERS, need

MINIO = SERVERS / "minio" / "bin" / "minio"
ERRORS = {
    "409": (409, "ConditionalRequestConflict"),
    "503": (503, "SlowDown"),
    "disk_full": (507, "XMinioStorageFull"),
    "expired_token": (400, "ExpiredToken"),
    "no_such_key": (404, "NoSuchKey"),
    "no_such_source": (404, "NoSuchKey"),
    "plain_404": (404, None),
    "plain_404_on_copy": (404, None),
}
_EMPTY_LISTING = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Minio:
    """A server of its own, with throwaway credentials, for as long as the `with` block lasts."""

    def __init__(self, folder):
        self._folder = folder
        self._address = f"127.0.0.1:{free_port()}"
        self._secret = secrets.token_hex(12)
        self.endpoint = f"http://{self._address}"

    def environment(self, endpoint=None):
        """The variables that point boto3 at this server, or at a proxy in front of it, and nowhere else."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": "katafleet",
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def new_bucket(self):
        name = f"test-{secrets.token_hex(6)}"
        self._client.create_bucket(Bucket=name)
        return f"s3://{name}/data"

    def __enter__(self):
        settings = {
            "HOME": str(self._folder),
            "MINIO_ROOT_USER": "katafleet",
            "MINIO_ROOT_PASSWORD": self._secret,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [MINIO, "server", self._folder / "disk", "--address", self._address, "--quiet"]
        self._process = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            self._client = boto3.session.Session("katafleet", self._secret, region_name="us-east-1").client(
                "s3", endpoint_url=self.endpoint, config=Config(retries={"total_max_attempts": 1}, proxies={})
            )
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _wait_until_ready(self):
        deadline = time.monotonic() + 120
        while True:
            try:
                self._client.list_buckets()
                return
            except (BotoCoreError, ClientError):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


class FaultProxy:
    """Passes requests on to a loopback server, except for the faults that it is told to inject."""

    def __init__(self, endpoint):
        self.target = urlsplit(endpoint).netloc
        self.injected = Counter()
        self._down = self._full = self._gone = False
        self.waiting = deque()
        self._lock = threading.Lock()
        self._server = _QuietServer(("127.0.0.1", 0), _Forwarder)
        self._server.proxy = self
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    def outage(self, down):
        """While down, every connection is closed with no answer."""
        self._down = down

    def disk_full(self, full):
        """While full, every write is answered as MinIO does when it has no space."""
        self._full = full

    def gone(self, gone):
        """While gone, an empty bucket answers in the store's place, and forgets what is written to it."""
        self._gone = gone

    def inject(self, fault, count=1):
        """Each is for the next request that fits. `lost_reply` writes and hangs up; `forgotten_write` only replies."""
        assert fault in ("lost_reply", "empty_listing", "forgotten_write", *ERRORS)
        with self._lock:
            self.waiting.extend([fault] * count)

    def fault_for(self, method, path, headers):
        fits = {
            **dict.fromkeys(("503", "expired_token", "plain_404"), True),
            **dict.fromkeys(("no_such_source", "plain_404_on_copy"), "x-amz-copy-source" in headers),
            "409": "If-None-Match" in headers,
            "lost_reply": method == "PUT",
            "no_such_key": method == "GET" and "list-type=" not in path,
            "empty_listing": "list-type=" in path,
            "forgotten_write": method == "PUT" and "x-amz-copy-source" not in headers,
        }
        with self._lock:
            if self._gone:
                self.injected["gone"] += 1
                absences = (fault for fault in ("no_such_key", "no_such_source", "empty_listing") if fits[fault])
                return next(absences, "forgotten_write")
            lasting = "outage" if self._down else "disk_full" if self._full and method == "PUT" else None
            fault = lasting or next((fault for fault in self.waiting if fits[fault]), None)
            if fault in fits:
                self.waiting.remove(fault)
            if fault:
                self.injected[fault] += 1
        return fault

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients are killed in mid-request on purpose."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _forward(self):
        proxy = self.server.proxy
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        fault = "outage" if len(body) < length else proxy.fault_for(self.command, self.path, self.headers)
        if fault in ERRORS:
            status, code = ERRORS[fault]
            error = f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()
            error = error if code else b"404 page not found\n"  # as a gateway puts it
            self._answer(status, [("Content-Length", len(error))], error)
            return
        if fault in ("empty_listing", "forgotten_write"):
            content = _EMPTY_LISTING if fault == "empty_listing" else b""
            self._answer(200, [("Content-Length", len(content))], content)
            return
        if fault != "outage":
            upstream = http.client.HTTPConnection(proxy.target, timeout=60)
            try:
                # The Host header is signed, so it goes on unchanged.
                upstream.request(
                    self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
                )
                reply = upstream.getresponse()
                content = reply.read()
            finally:
                upstream.close()
        if fault:
            self.close_connection = True
            return
        framing = ("transfer-encoding", "connection", "content-length")
        headers = [(name, value) for name, value in reply.getheaders() if name.lower() not in framing]
        self._answer(reply.status, [*headers, ("Content-Length", len(content))], content)

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _forward

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    need(MINIO.exists(), f"MinIO is not installed in {MINIO.parent}")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3_url(minio, monkeypatch):
    """A new bucket, with the environment set to reach it."""
    for name, value in minio.environment().items():
        monkeypatch.setenv(name, value)
    return minio.new_bucket()


@pytest.fixture
def proxy(minio, s3_url, monkeypatch):
    """Stores that are opened from now on go through it."""
    with FaultProxy(minio.endpoint) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running
