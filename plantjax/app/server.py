"""Starts Streamlit. It contacts no other host, and by default accepts only local requests."""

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
    "runner.postScriptGC": False,  # With JAX loaded, collecting garbage slows every click.
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.primaryColor": "#1b7f4b",
}


def serve(paths: Sequence[str], configs: Sequence[str], host: str, port: int) -> None:
    """Serves until it is stopped. Runs are opened first, so that errors show in the terminal."""
    for config in configs:
        files.load_config(config)
    page.RUNS.update({name: api.load(name) for path in paths for name in _runs_in(path)})
    is_loopback = _check_address(host, port)
    next(iter(page.RUNS.values())).predict(np.zeros((8, 8, 3), np.uint8))  # Warm-up.
    # Streamlit would ask other hosts for this machine's addresses whenever a foreign page connects.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    options = _OPTIONS | {"server.address": host, "server.port": port}
    if is_loopback:  # Guards against DNS rebinding.
        options["server.allowedHosts"] = [host, "localhost"]
    else:
        console.say("Anyone who can reach this machine can use the page: it has no password.")
    flags = {name.replace(".", "_"): value for name, value in options.items()}
    bootstrap.load_config_options(flags)
    url_host = f"[{host}]" if ":" in host else host
    console.say(f"Open http://{url_host}:{port} in a browser. Ctrl-C stops it.")
    bootstrap.run(str(Path(__file__).with_name("script") / "main.py"), False, [], flags)


def _runs_in(path: str) -> list[str]:
    """Lists the finished runs directly inside `path`, or `path` itself if it is a run."""
    folder = RunFolder(path)
    finished = sorted(result.parent.name for result in folder.path.glob(f"*/{folder.result.name}"))
    is_run = folder.manifest.exists() or not finished
    return [path] if is_run else [str(Path(path, name)) for name in finished]


def _check_address(host: str, port: int) -> bool:
    """Checks that the address is free, and returns whether it is a loopback address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as listener:
            return ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}\nGive another --port or --host."
        ) from error
