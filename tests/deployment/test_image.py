"""Needs root, buildah and debootstrap, but no registry: the base image is made here."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.programs import free_port, program
from tests.support.running import BEARER, TOKEN, eventually

ROOT = Path(__file__).parents[2]
BASE, IMAGE = "localhost/nextbar-test-base", "localhost/nextbar-test"


def run(*command, **options):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout.strip()


def buildah(*arguments):
    return [program("buildah"), "--storage-driver", "vfs", *map(str, arguments)]


def test_the_compose_file_is_valid_confined_and_on_loopback():
    compose = program("docker-compose", ROOT / ".tools" / "compose" / "bin")
    services = json.loads(run(compose, "config", "--format", "json", cwd=ROOT))["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    assert all(service["read_only"] for service in services.values())
    for name in ("nextbar", "prometheus"):
        assert {"token"} <= {volume["source"] for volume in services[name]["volumes"]}
    mounts = [volume for service in services.values() for volume in service["volumes"]]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")


@pytest.fixture
def container(tmp_path):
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
