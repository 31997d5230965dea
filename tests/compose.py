"""Runs a Compose file's services without Docker, each in its own network and mount namespace."""

import re
import shlex
from pathlib import Path

import yaml

from tests.support import ROOT

DEPLOY = ROOT / "deploy"


def read_compose_services(file="compose.yaml", **variables):
    def get_value(match):
        return str(variables.get(match[1], match[2]))

    text = re.sub(r"\$\{(\w+):-(.*?)\}", get_value, (DEPLOY / file).read_text())
    return yaml.safe_load(text.replace("$$", "$"))["services"]


class ComposeStack:
    def __init__(self, services, namespaces, start):
        self._services, self._namespaces, self._start = services, namespaces, start

    def start_service(self, name, *args, command=None):
        """Start a service with additional `args`, or with another `command`."""
        service, mounts = self._services[name], [["mount", "-t", "tmpfs", "none", "/srv"]]
        for volume in service["volumes"]:
            source = Path(volume["source"], volume.get("volume", {}).get("subpath", "")).resolve()
            source.mkdir(exist_ok=True)
            options = "bind,ro" if volume.get("read_only") else "bind"
            mounts += [["mount", "--mkdir", "-o", options, source, volume["target"]]]
        command = command or service["command"]
        tokens = shlex.split(command) if isinstance(command, str) else command
        wrapped = self._namespaces.wrap_command(name, [*tokens, *args], mounts)
        return self._start(wrapped, **service.get("environment", {}))

    def is_healthy(self, name, process):
        nsenter = ["nsenter", "--mount", "--net", "--target", process.popen.pid]
        check = self._services[name]["healthcheck"]["test"][1:]
        return self._start([*nsenter, *check]).popen.wait() == 0
