"""How to complete this installation, or add an extra to it."""

import json
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit


def install_command(extra: str = "") -> str:
    """It names the place that katafleet was installed from, since a package index has no katafleet or another's."""
    return shlex.join([sys.executable, "-m", "pip", "install", *_requirement(extra and f"[{extra}]")])


def _requirement(extras: str) -> list[str]:
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / "pyproject.toml").is_file() and checkout.name != "site-packages":
        return ["--editable", f"{checkout}{extras}"]
    records = (found.read_text("direct_url.json") for found in metadata.distributions(name="katafleet"))
    origin = json.loads(next(filter(None, records), '{"url": "file:///PATH/TO/katafleet"}'))
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        return [f"katafleet{extras} @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    return [f"{unquote(urlsplit(url).path)}{extras}" if url.startswith("file:") else f"katafleet{extras} @ {url}"]
