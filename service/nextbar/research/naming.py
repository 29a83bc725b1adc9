"""What a name on the command line means: a file, a symbol, or an entry of the settings."""

import os
import re
from pathlib import Path
from typing import Any

from nextbar.errors import NextbarError
from nextbar.settings import SeriesSettings, Settings, checked, named
from nextbar.timeframes import Timeframe

_SUFFIXES = re.compile(r"(\.(csv|tsv|txt|gz|zip|parquet|feather|json|xlsx?))+$", re.IGNORECASE)
_FOLDER = re.compile(r"^[^:]*[/\\]")
_TIMEFRAME = re.compile(rf"[_\-. ]({'|'.join(Timeframe)})$")


def fields_of(what: str) -> dict[str, Any]:
    """The fields of an instrument. A mistyped file name is never sent to Yahoo as a symbol."""
    fields = named(what)
    exists = os.path.isfile(what)  # noqa: PTH113, which raises on a name that is too long
    if fields["source"] == "file":
        path = Path(fields["path"])
    elif exists or _SUFFIXES.search(what) or _FOLDER.search(what):
        path = Path(what)
    else:
        return fields
    symbol = _TIMEFRAME.sub("", _SUFFIXES.sub("", path.name)).strip() or "file"
    return {"source": "file", "symbol": symbol, "path": path.absolute()}


def entry_of(
    what: str, timeframe: Timeframe | None, settings: Settings, flags: dict[str, Any]
) -> SeriesSettings:
    """The settings' entry for a name, under the flags. No timeframes means that none was named."""
    fields = fields_of(what)
    listed = _listed(settings, fields, timeframe)
    if listed:
        by_symbol = fields["source"] != "file" and ":" not in what
        fields = listed.model_dump() | ({} if by_symbol else fields) | {"symbol": listed.symbol}
    entry = checked(SeriesSettings, fields | flags)
    listed_timeframes = (
        listed.timeframes if listed and "timeframes" in listed.model_fields_set else ()
    )
    return entry.model_copy(update={"timeframes": (timeframe,) if timeframe else listed_timeframes})


def _listed(
    settings: Settings, fields: dict[str, Any], timeframe: Timeframe | None
) -> SeriesSettings | None:
    path = fields["path"].resolve() if "path" in fields else None
    matching = [entry for entry in settings.series if entry.path and entry.path.resolve() == path]
    matching = matching or [entry for entry in settings.series if entry.symbol == fields["symbol"]]
    if not matching and path and len(settings.series) == 1:
        matching = list(settings.series)
    if settings.series and not matching:
        symbols = ", ".join(entry.symbol for entry in settings.series[:10])
        raise NextbarError(f"the settings have no series {fields['symbol']}; they list {symbols}")
    return max(matching, key=lambda entry: timeframe in entry.timeframes, default=None)
