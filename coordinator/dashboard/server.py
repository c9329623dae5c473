"""Listens on an address, and serves the dashboard from background threads."""

import errno
import ipaddress
import logging
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from katafleet.common.errors import InputError
from katafleet.coordinator.status import FleetStatus

if TYPE_CHECKING:
    from katafleet.coordinator.history.archive import Archive

log = logging.getLogger(__name__)

DEFAULT_PORT = 8470
_LOOPBACK = "127.0.0.1"
_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^\s:/\[\]]*)):)?(?P<port>[0-9]{1,5})")
_REMEDIES = {
    errno.EADDRINUSE: "that port is in use: choose another, or port 0 for any free one",
    errno.EADDRNOTAVAIL: "that is not an address of this machine: give 127.0.0.1, or 0.0.0.0 for all of its addresses",
    errno.EACCES: "this user may not listen on that port: choose one above 1023",
}


@contextmanager
def serve_dashboard(
    address: str | None,
    get_status: Callable[[], FleetStatus],
    get_archive: Callable[[], "Archive | None"] = lambda: None,
) -> Iterator[str]:
    """Serve the dashboard during the `with` block, and yield its URL. The functions are called from other threads.

    `address` is `HOST:PORT`, or a port on loopback. None means the default port on loopback, or any free port if that
    is taken. `get_archive` returns None until the store is open.
    """
    with _listen_by_default() if address is None else _listen(address) as listener:
        import uvicorn

        from katafleet.coordinator.dashboard.routes import build_app

        host, port = listener.getsockname()[:2]
        private = ipaddress.ip_address(host).is_loopback
        config = uvicorn.Config(
            build_app(get_status, get_archive, private=private),
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="dashboard", daemon=True)
        thread.start()
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("the dashboard is at %s%s", url, "" if private else ", open to all who can reach this machine")
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(5)


def _listen_by_default() -> socket.socket:
    try:
        return _listen(str(DEFAULT_PORT))
    except InputError:
        return _listen("0")


def _listen(address: str) -> socket.socket:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match["port"]) > 65_535:
        raise InputError(f"--dashboard {address}: give HOST:PORT, such as {_LOOPBACK}:{DEFAULT_PORT}, or only a port")
    host, family = (match["ipv6"], socket.AF_INET6) if match["ipv6"] else (match["host"] or _LOOPBACK, socket.AF_INET)
    try:
        place = socket.getaddrinfo(host, int(match["port"]), family, socket.SOCK_STREAM)[0][4]
        everywhere = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(place, family=family, dualstack_ipv6=everywhere)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"--dashboard {address}: the host is unknown: give {_LOOPBACK} or 0.0.0.0") from None
    except OSError as error:
        raise InputError(f"--dashboard {address}: {_REMEDIES.get(error.errno or 0, error)}") from None
