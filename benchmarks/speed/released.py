"""The released version, checked out of git to be run beside this one in the same environment."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.measure import Line, format_seconds
from tests.support.running import environment

COMMIT = "298105a"


def checkout(parent: Path) -> Path:
    """The released tree in a folder of `parent`, with its own benchmarks and test support."""
    tree = parent / "released"
    if not tree.exists():
        repository = Path(__file__).parents[2]
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=repository)
        tree.mkdir()
        subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    return tree


def python(*arguments: object) -> list[str]:
    """A command line that leaves the choice of version to PYTHONPATH, whatever the folder."""
    return [sys.executable, "-P", *map(str, arguments)]


def variables(parent: Path) -> dict[str, str]:
    """The variables under which `python` and the installed command run the released code."""
    tree = checkout(parent)
    return {"PYTHONPATH": os.pathsep.join(map(str, (tree / "service", tree / "models", tree)))}


def run(parent: Path, *arguments: object) -> str:
    """What Python prints when it runs the released code with these arguments."""
    env = environment(**variables(parent))
    return subprocess.check_output(python(*arguments), env=env, text=True)


def comparison(work: str, ours: float, theirs: float) -> Line:
    """A row with this version's seconds, the released one's, and how many times as fast we are."""
    times = f"{format_seconds(ours)} against {format_seconds(theirs)} released"
    return Line(work, f"{times}: {theirs / ours:.2f}x")
