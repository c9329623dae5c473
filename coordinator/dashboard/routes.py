"""The dashboard's HTTP routes. All are read-only."""

import ipaddress
from collections.abc import Callable
from importlib.resources import files

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from katafleet.common import clock
from katafleet.coordinator.dashboard.history import History
from katafleet.coordinator.dashboard.metrics import exposition
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.status import FleetStatus

_Endpoint = Callable[[Request], Response]

_STUCK_SECONDS = 60.0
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


def build_app(get_status: Callable[[], FleetStatus], history: History, *, private: bool) -> Starlette:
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

    def past(request: Request) -> Response:
        return JSONResponse(history.to_json(set(request.query_params.getlist("node"))))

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
