import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import eventually, started

ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools" / "bin" / "uv"

pytestmark = pytest.mark.installs


def wheel(folder):
    subprocess.run([UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, package):
    home = tmp_path / "environment"
    subprocess.run([UV, "venv", "--python", sys.executable, home], check=True, cwd=tmp_path)
    install = [UV, "pip", "install", "--python", home, package(tmp_path)]
    subprocess.run(install, check=True, cwd=tmp_path)
    with started(tmp_path, "demo", command=[home / "bin" / "nextbar"]) as demo:
        first = eventually(lambda: demo.http.get("/v1/forecasts").json())
        eventually(lambda: demo.http.get("/v1/forecasts").json() != first)
        assert demo.http.get("/docs").is_success
    assert "compiling" in demo.log.read_text()
