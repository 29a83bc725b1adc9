"""Needs root, buildah and debootstrap, but no registry: the base image is made here."""

import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.monitoring import compose_services
from tests.support.programs import free_port, program
from tests.support.running import BEARER, TOKEN, eventually, started

ROOT = Path(__file__).parents[2]
BASE, IMAGE = "localhost/nextbar-test-base", "localhost/nextbar-test"


def run(*command, **options):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout.strip()


def buildah(*arguments):
    return [program("buildah"), "--storage-driver", "vfs", *map(str, arguments)]


def test_the_compose_file_is_valid_confined_and_on_loopback():
    services = compose_services()
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 4
    assert all(service["read_only"] for service in services.values())
    for name in ("nextbar", "prometheus"):
        assert {"token"} <= {volume["source"] for volume in services[name]["volumes"]}
    mounts = [volume for service in services.values() for volume in service["volumes"]]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("base")
    if subprocess.run(buildah("inspect", BASE), capture_output=True).returncode:
        packages = "--include=python3,python3-venv,ca-certificates"
        run(program("debootstrap"), "--variant=minbase", packages, "bookworm", tmp_path / "root")
        scratch = run(*buildah("from", "scratch"))
        run(*buildah("add", scratch, tmp_path / "root", "/"))
        run(*buildah("commit", "--rm", scratch, BASE))
    # The build trusts what this machine trusts, for a package index behind a proxy.
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    trusting = run(*buildah("from", "--pull-never", BASE))
    run(*buildah("copy", trusting, bundle, bundle))
    run(*buildah("config", f"--env=PIP_CERT={bundle}", f"--env=SSL_CERT_FILE={bundle}", trusting))
    run(*buildah("commit", "--rm", trusting, f"{BASE}:trusting"))
    options = "--isolation=chroot", "--pull-never", "--format=docker"
    run(*buildah("bud", *options, f"--build-arg=BASE={BASE}:trusting", "--tag", IMAGE, ROOT))
    name = run(*buildah("from", "--pull-never", IMAGE))
    yield name
    run(*buildah("rm", name))
    run(*buildah("rmi", IMAGE, f"{BASE}:trusting"))


@pytest.mark.image
def test_the_image_serves_the_demo_as_a_plain_user_and_stops_cleanly(container, tmp_path):
    port, log = free_port(), tmp_path / "log.txt"
    inside = buildah("run", "--isolation=chroot", f"--env=NEXTBAR_PORT={port}")
    inside += [f"--env=NEXTBAR_TOKEN={TOKEN}", container, "--"]
    config = json.loads(run(*buildah("inspect", IMAGE)))["Docker"]["config"]
    assert run(*inside, "find", "/app", "/usr", "-writable", "-not", "-type", "l") == ""

    # buildah does not pass signals on, so the shell says which process it becomes.
    script = f"echo pid $$ >&2; exec {config['Entrypoint'][0]} demo --host 127.0.0.1"
    with (
        log.open("w") as errors,
        subprocess.Popen([*inside, "sh", "-c", script], stderr=errors) as demo,
    ):
        pid = int(eventually(lambda: re.search(r"pid (\d+)", log.read_text()))[1])
        try:
            eventually(lambda: "serving" in log.read_text(), 120)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=BEARER) as http:
                first = eventually(lambda: http.get("/v1/forecasts").json())
                eventually(lambda: http.get("/v1/forecasts").json() != first)
            run(*inside, *config["Healthcheck"]["Test"][1:])
            assert Path(f"/proc/{pid}").stat().st_uid == 10001
        finally:
            os.kill(pid, signal.SIGTERM)
        assert demo.wait(30) == 0
    assert "compiling" not in log.read_text()


@pytest.mark.image
def test_the_manuals_reload_reaches_the_service_as_process_1(container, tmp_path):
    manual = (ROOT / "docs" / "operations.md").read_text()
    reload = shlex.split(re.search(r"`docker compose exec nextbar ([^`]*HUP[^`]*)`", manual)[1])
    config = json.loads(run(*buildah("inspect", IMAGE)))["Docker"]["config"]
    variables = dict(item.split("=", 1) for item in config["Env"])
    variables |= {"NEXTBAR_HOST": "127.0.0.1", "NEXTBAR_CONFIG": "/watchlist.toml"}
    root = Path(run(*buildah("mount", container)))
    entry = '[[series]]\nsymbol = "{}"\nsource = "push"\ntimeframes = ["1h"]\n'
    (root / "watchlist.toml").write_text(entry.format("A"))

    # buildah's chroot shares the host's process ids, so this makes the namespace as Docker does.
    enter = [program("chroot"), f"--userspec={config['User']}", root]
    isolate = [program("unshare"), "--pid", "--mount", "--kill-child"]
    mounts = f'mount --rbind /dev {root}/dev && mount -t proc proc {root}/proc && exec "$@"'
    command = [*isolate, "sh", "-c", mounts, "sh", *enter, *config["Entrypoint"]]
    with started(tmp_path, *config["Cmd"], command=command, **variables) as service:
        [pid] = run(program("pgrep"), "--parent", str(service.process.pid)).split()
        inside = [program("nsenter"), "--target", pid, "--pid", "--mount", *enter]
        try:
            assert "/app/bin/nextbar" in run(*inside, "cat", "/proc/1/cmdline")
            (root / "watchlist.toml").write_text(entry.format("A") + entry.format("ADDED"))
            run(*inside, *reload)
            eventually(lambda: "ADDED" in service.http.get("/v1/series").text)
        finally:
            os.kill(int(pid), signal.SIGTERM)
        assert service.process.wait(30) == 0
