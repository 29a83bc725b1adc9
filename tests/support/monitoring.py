"""Real Prometheus and Alertmanager on loopback, set up as compose.yaml sets them up."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.programs import free_port, program
from tests.support.running import TOKEN, environment, eventually

ROOT = Path(__file__).parents[2]


def compose_services(**variables):
    compose = program("docker-compose", ROOT / ".tools" / "compose" / "bin")
    command = [compose, "--env-file", os.devnull, "config", "--format", "json"]
    text = subprocess.check_output(command, cwd=ROOT, env=environment(**variables), text=True)
    return json.loads(text.replace("$$", "$"))["services"]  # it prints each $ doubled


def on_host(service, arguments, folder):
    """A container's arguments, with its mounts' paths replaced by the checkout's and `folder`'s."""
    sources = {}
    for mount in service["volumes"]:
        source = sources[mount["target"]] = folder / mount["source"]  # a bind's is absolute
        if mount["type"] == "volume":
            source.mkdir(parents=True, exist_ok=True)
    mounted = rf"(?<![^=])({'|'.join(sources)})(?=/|$)"
    return [re.sub(mounted, lambda found: str(sources[found[0]]), item) for item in arguments]


def configure_alertmanager(folder, setting):
    """Runs the step that writes the configuration; gives its outcome, and the file's path."""
    service = compose_services(NEXTBAR_ALERTS=setting)["alertmanager-config"]
    _, script, file = on_host(service, service["entrypoint"], folder)
    done = subprocess.run(
        [sys.executable, script, file], env=service["environment"], capture_output=True, text=True
    )
    return done, Path(file)


@contextmanager
def _server(*command):
    address = f"127.0.0.1:{free_port()}"

    def ready():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return http.get("/-/ready").is_success

    with (
        subprocess.Popen([*command, f"--web.listen-address={address}"]) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60) as http,
    ):
        try:
            eventually(ready)
            yield http
        finally:
            process.kill()


def alertmanager(folder, setting, telegram_url):
    """Only its waits are shortened, and Telegram's address replaced."""
    done, file = configure_alertmanager(folder, setting)
    assert done.returncode == 0, done.stderr
    config = json.loads(file.read_text()) | {"global": {"telegram_api_url": telegram_url}}
    config["route"] |= {"group_wait": "200ms", "group_interval": "200ms"}
    file.write_text(json.dumps(config))
    service = compose_services()["alertmanager"]
    assert "--cluster.listen-address=" in service["command"]  # or it listens on every interface
    arguments = on_host(service, service["command"], folder)
    return _server(program("prometheus-alertmanager"), *arguments)


def prometheus(folder, service_url, alertmanagers=()):
    """Only its intervals and waits are shortened, and addresses replaced."""
    (folder / "token").write_text(TOKEN)
    copy = shutil.copytree(ROOT / "config" / "prometheus", folder / "config")
    config, rules = copy / "prometheus.yml", copy / "alerts.yml"
    text = config.read_text()
    for shipped, local in {
        "nextbar:8000": service_url.removeprefix("http://"),
        '["alertmanager:9093"]': json.dumps(
            [f"127.0.0.1:{a.base_url.port}" for a in alertmanagers]
        ),
        "/token/value": str(folder / "token"),
        "15s": "500ms",
    }.items():
        assert shipped in text
        text = text.replace(shipped, local)
    config.write_text(text)
    rules.write_text(re.sub(r"(for: \d+)m", r"\g<1>00ms", rules.read_text()))
    options = f"--config.file={config}", f"--storage.tsdb.path={folder / 'tsdb'}"
    return _server(program("prometheus"), *options)
