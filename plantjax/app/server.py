"""Starts Streamlit so that it reaches no other host, and by default none reaches it."""

import ipaddress
import socket
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from streamlit import net_util
from streamlit.web import bootstrap

from plantjax import api
from plantjax.app import page
from plantjax.config import files
from plantjax.core import console
from plantjax.core.errors import UserError
from plantjax.runs.folder import RunFolder

_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.allowedOrigins": [],
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "logger.hideWelcomeMessage": True,
    "runner.fastReruns": False,
    "runner.postScriptGC": False,  # With JAX loaded, it adds much to every click.
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.primaryColor": "#1b7f4b",
}


def serve(paths: Sequence[str], configs: Sequence[str], host: str, port: int) -> None:
    """Until it is stopped. A run that cannot be opened is an error now, and not on the page."""
    for config in configs:
        files.load_config(config)
    page.RUNS.update({name: api.load(name) for path in paths for name in _runs_in(path)})
    is_private = _check_address(host, port)
    next(iter(page.RUNS.values())).predict(np.zeros((8, 8, 3), np.uint8))  # Compiles it.
    # Streamlit would ask other hosts for this machine's addresses whenever a foreign page connects.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    options = _OPTIONS | {"server.address": host, "server.port": port}
    if is_private:  # Or any web site could point a name of its own at this page.
        options["server.allowedHosts"] = [host, "localhost"]
    else:
        console.say("Anyone who can reach this machine can use the page: it has no password.")
    flags = {name.replace(".", "_"): value for name, value in options.items()}
    bootstrap.load_config_options(flags)
    shown = f"[{host}]" if ":" in host else host
    console.say(f"Open http://{shown}:{port} in a browser. Ctrl-C stops it.")
    bootstrap.run(str(Path(__file__).with_name("script") / "main.py"), False, [], flags)


def _runs_in(path: str) -> list[str]:
    """The finished runs directly in a folder such as runs/, or else `path` itself."""
    folder = RunFolder(path)
    inner = sorted(result.parent.name for result in folder.path.glob(f"*/{folder.result.name}"))
    is_run = folder.manifest.exists() or not inner
    return [path] if is_run else [str(Path(path, name)) for name in inner]


def _check_address(host: str, port: int) -> bool:
    """Whether only this machine can reach it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as listener:
            return ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}\nGive another --port or --host."
        ) from error
