"""`katafleet doctor`"""

import json
from typing import Annotated

import typer

from katafleet.configs import DEFAULT_PRESET
from katafleet.options import BackendOption, ConfigOption, JsonOption, SetOption


def doctor(
    config: ConfigOption = None,
    overrides: SetOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="The net to self-check: a file, https URL, folder or s3:// prefix. Default: a tiny random net.",
        ),
    ] = None,
    backend: BackendOption = "auto",
    store: Annotated[
        str | None, typer.Option("--store", metavar="STORE", help="Also check this store, creating it if necessary.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="RAY", help="Check that this Ray cluster has this node's GPUs.")
    ] = None,
    need_gpu: Annotated[bool, typer.Option("--need-gpu", help="Fail if this node would play on its CPU.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check this node's setup, and suggest a fix for each problem. Exits with 1 if a check fails."""
    from katafleet.configs import load_config
    from katafleet.coordinator.doctor import finding_text, newest_net, run_checks
    from katafleet.nn import DEFAULT_ARCHITECTURE, check_backend_name, random_net

    check_backend_name(backend)
    settings = load_config(config or DEFAULT_PRESET, overrides or ())
    net = newest_net(model) if model else random_net(DEFAULT_ARCHITECTURE)
    findings = []
    for finding in run_checks(settings, net, backend, store, address, need_gpu=need_gpu):
        findings.append(finding)
        if not as_json:
            print(finding_text(finding), flush=True)
    ok = all(finding.status != "failed" for finding in findings)
    if as_json:
        print(json.dumps({"ok": ok, "checks": [vars(finding) for finding in findings]}))
    if not ok:
        raise typer.Exit(1)
