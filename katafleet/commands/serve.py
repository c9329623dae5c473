"""`katafleet serve`"""

from typing import Annotated

import typer

from katafleet.options import BackendOption, StoreOption


def serve(
    store: StoreOption,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="RAY", envvar="RAY_ADDRESS", help="The Ray cluster (HOST:PORT or auto). Default: a private one."
        ),
    ] = None,
    backend: BackendOption = "auto",
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1024, help="CPU workers on each node, until the cluster has a GPU."),
    ] = None,
    dashboard: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve the dashboard and /metrics here. Default: 127.0.0.1:8470."),
    ] = None,
) -> None:
    """Play the store's submitted jobs on a Ray cluster, until stopped."""
    from katafleet.coordinator.playing.serve import serve_store

    serve_store(store, address=address, backend=backend, cpu_workers=workers, dashboard_address=dashboard)
