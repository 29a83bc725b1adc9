"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nextbar.timeframes import Timeframe

_FILES = "Reading files"

What = Annotated[
    str, Argument(metavar="WHAT", help="A file of bars, a Yahoo symbol, or source:symbol.")
]
Whats = Annotated[
    list[str], Argument(metavar="WHAT...", help="Files, Yahoo symbols, or source:symbol.")
]
TimeframeOption = Annotated[
    Timeframe | None, Option(help="Worked out from a file when left out; 1d for a symbol.")
]
Timezone = Annotated[
    str | None,
    Option(metavar="ZONE", help="The market's zone, also of stamps with no offset. Files: UTC."),
]
Calendar = Annotated[
    str | None, Option(metavar="NAME", help="The market's hours, such as XNYS or 24/7.")
]
Stamps = Annotated[
    Literal["open", "close"] | None,
    Option(help="Whether a bar is labelled by its open or its close.", rich_help_panel=_FILES),
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None,
    Option(help="The order of day and month, if the file cannot tell.", rich_help_panel=_FILES),
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(help="The decimal mark, if the file cannot tell.", rich_help_panel=_FILES),
]
Columns = Annotated[
    str | None,
    Option(
        metavar="ROLE=NAME,...",
        help="Columns that the reader does not know, such as close=tradePrice,time=ts.",
        rich_help_panel=_FILES,
    ),
]
Feature = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A column of your own to learn from. May be repeated."),
]
With = Annotated[
    list[str] | None, Option("--with", metavar="WHAT", help="An extra input. May be repeated.")
]
WithStamps = Annotated[
    Literal["open", "close"] | None,
    Option(help="Which end labels the bars of --with files.", rich_help_panel=_FILES),
]
WithTimezone = Annotated[
    str | None,
    Option(
        metavar="ZONE", help="The zone of --with files, if not --timezone.", rich_help_panel=_FILES
    ),
]
WithDelay = Annotated[
    int,
    Option(metavar="SECONDS", min=0, help="How long after the series' bars those of --with come."),
]
Horizon = Annotated[
    int, Option(metavar="N", min=1, help="How many bars a row describes; added if need be.")
]
Cost = Annotated[
    float | None, Option(metavar="X", help="A round trip's cost in basis points; 10 by default.")
]
Seed = Annotated[int | None, Option(metavar="N", help="The same seed gives the same result.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="The service's settings, in TOML.")]
ServiceConfig = Annotated[
    Path | None, Option(metavar="FILE", envvar="NEXTBAR_CONFIG", help="Settings, in TOML.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Write an offline report here.")]
Host = Annotated[str | None, Option(help="The address to listen on; 127.0.0.1 by default.")]
Port = Annotated[int | None, Option(help="The port to listen on; 8000 by default.")]
DataDir = Annotated[
    Path | None, Option(metavar="DIR", help="The data folder; ./nextbar-data by default.")
]
