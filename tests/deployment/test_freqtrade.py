"""Installs freqtrade beside nextbar, and runs each scenario where only loopback exists."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.deployment import freqtrade_scenarios
from tests.support.running import environment

ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools" / "bin" / "uv"
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]
SCENARIOS = [name for name in vars(freqtrade_scenarios) if name.startswith("test_")]

pytestmark = pytest.mark.installs


@pytest.fixture(scope="module")
def freqtrade(tmp_path_factory):
    home = tmp_path_factory.mktemp("freqtrade")
    for arguments in (
        ["venv", "--python", sys.executable, home],
        ["pip", "install", "--compile-bytecode", "--python", home, "freqtrade==2026.9", ROOT],
        ["pip", "check", "--python", home],
    ):
        subprocess.run([UV, *arguments], check=True, cwd=home)
    return home / "bin" / "freqtrade"


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(tmp_path, freqtrade, name):
    scenario = f"{freqtrade_scenarios.__file__}::{name}"
    command = [*ISOLATED, sys.executable, "-m", "pytest", scenario, f"--basetemp={tmp_path}"]
    subprocess.run(command, check=True, cwd=ROOT, env=environment(FREQTRADE=str(freqtrade)))
