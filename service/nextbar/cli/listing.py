"""Prints bars as CSV."""

import sys
from pathlib import Path
from typing import Any

from nextbar import settings
from nextbar.formats import bars_csv
from nextbar.research.history import load, read_loosely
from nextbar.research.naming import entry_of
from nextbar.timeframes import Timeframe


def print_bars(
    what: str, timeframe: Timeframe | None, config: Path | None, flags: dict[str, Any]
) -> None:
    chosen = settings.load(config)
    entry = entry_of(what, timeframe, chosen, flags)
    if entry.path and not entry.timeframes:
        bars = read_loosely(entry.path, entry)
    else:
        bars = load(entry, entry.timeframes, chosen).bars
    sys.stdout.writelines(bars_csv(bars))
