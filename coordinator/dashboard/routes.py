"""The dashboard's HTTP routes. All are read-only."""

import ipaddress
import json
import threading
from collections.abc import Callable
from importlib.resources import files

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.moments import span_of
from katafleet.coordinator.dashboard.metrics import exposition
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.history.archive import Archive
from katafleet.coordinator.history.reading import read_history
from katafleet.coordinator.status import FleetStatus

_Endpoint = Callable[[Request], Response]

_STUCK_SECONDS = 60.0
_HISTORY_WAIT_SECONDS = 3.0
_MAX_CHOSEN_NODES = 64
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    # Trusted Types make the browser refuse to parse any string as markup, so users' text cannot inject HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def build_app(
    get_status: Callable[[], FleetStatus], get_archive: Callable[[], Archive | None], *, private: bool
) -> Starlette:
    """Build the dashboard's ASGI app. `private` means that it listens on loopback, and so checks the Host header."""

    def health(request: Request) -> Response:
        age = clock.now() - get_status().time
        if age > _STUCK_SECONDS:
            return PlainTextResponse(f"the coordinator's loop has not turned for {age:.0f} s\n", 503)
        return PlainTextResponse("ok\n")

    def readiness(request: Request) -> Response:
        status = get_status()
        if status.standby or status.starting:
            return PlainTextResponse("standing by\n" if status.standby else "starting\n", 503)
        return health(request)

    def metrics(request: Request) -> Response:
        return Response(exposition(get_status()), media_type="text/plain; version=0.0.4")

    def status(request: Request) -> Response:
        return Response(build_overview(get_status(), clock.now()).model_dump_json(), media_type="application/json")

    reading = threading.Lock()

    def past(request: Request) -> Response:
        # One at a time, so that a store that hangs cannot take all the server's threads.
        if (archive := get_archive()) is None or not reading.acquire(timeout=_HISTORY_WAIT_SECONDS):
            return PlainTextResponse("the store has not answered yet\n", 503)
        try:
            query = request.query_params
            if len(chosen := set(query.getlist("node"))) > _MAX_CHOSEN_NODES:
                raise InputError(f"give at most {_MAX_CHOSEN_NODES} nodes")
            history = read_history(archive, *span_of(query.get("since"), query.get("until")), chosen)
            return Response(json.dumps(history.model_dump(), separators=(",", ":")), media_type="application/json")
        except KatafleetError as error:
            return PlainTextResponse(f"{error}\n", 400 if isinstance(error, InputError) else 503)
        finally:
            reading.release()

    endpoints = _static_files() | {
        "/healthz": health,
        "/readyz": readiness,
        "/metrics": metrics,
        "/api/status": status,
        "/api/history": past,
    }
    routes = [Route(path, _guarded(endpoint, private)) for path, endpoint in endpoints.items()]
    return Starlette(routes=routes, middleware=[Middleware(GZipMiddleware, compresslevel=1)])


def _static_files() -> dict[str, _Endpoint]:
    def constant(content: bytes, media_type: str) -> _Endpoint:
        return lambda request: Response(content, media_type=media_type)

    return {
        "/" + file.name.removesuffix("index.html"): constant(file.read_bytes(), media_type)
        for file in (files("katafleet.coordinator.dashboard") / "static").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }


def _guarded(endpoint: _Endpoint, private: bool) -> _Endpoint:
    def respond(request: Request) -> Response:
        # Guard against DNS rebinding: any web site can point its own name at 127.0.0.1, and then read the response.
        if private and not _is_local_name(request.headers.get("host", "localhost")):
            return PlainTextResponse("on loopback the dashboard answers only to localhost or an IP address\n", 421)
        response = endpoint(request)
        response.headers.update(_HEADERS)
        return response

    return respond


def _is_local_name(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.lower() == "localhost"
    return True
