"""The peers' forecasts on disk, so that a change to nextbar reruns only nextbar."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from joblib import Memory

FOLDER = Path.home() / ".cache" / "nextbar-benchmarks"
MEMORY = Memory(FOLDER, verbose=0)


def cached(peer: Callable[..., Any], *inputs: object) -> Any:
    """`peer(*inputs)`, which is run again when they, its module or the scored bars change."""
    files = (Path(inspect.getfile(peer)), Path(__file__).with_name("histories.py"))
    return _run([file.read_bytes() for file in files], peer, inputs)


@MEMORY.cache
def _run(code: list[bytes], peer: Callable[..., Any], inputs: tuple[object, ...]) -> Any:
    return peer(*inputs)
