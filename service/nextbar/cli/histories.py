"""The commands that work on a whole history."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Option

from nextbar.cli import options
from nextbar.system.logs import start_logging
from nextbar.timeframes import Timeframe

if TYPE_CHECKING:
    from nextbar.research.dataset import Dataset

_SERIES_FLAGS = ("timezone", "calendar", "stamps", "dates", "decimal", "seed", "cost_bps")


def check(
    context: Context,
    what: options.What,
    json: options.Json = False,
    timeframe: options.TimeframeOption = None,
    timezone: options.Timezone = None,
    calendar: options.Calendar = None,
    extra: options.With = None,
    seed: options.Seed = None,
    config: options.Config = None,
    stamps: options.Stamps = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    with_timezone: options.WithTimezone = None,
    with_delay: options.WithDelay = 0,
) -> None:
    """Say whether the next bar's return and height can be learned."""
    from nextbar.cli.checking import show_check

    show_check(_dataset(context), as_json=json)


def replay(
    context: Context,
    what: options.What,
    retrain_every: Annotated[
        int | None, Option(metavar="BARS", min=1, help="Retrain backprop so often, not nightly.")
    ] = None,
    cost_bps: Annotated[
        float | None,
        Option(metavar="X", help="A round trip's cost in basis points; 10 by default."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Write the rows here.")] = None,
    report: options.Report = None,
    live_from: Annotated[
        datetime | None,
        Option(
            metavar="TIME",
            formats=["%Y-%m-%dT%H:%M:%S%z"],
            help="Retrain as a service did whose /v1/series gives this live_from.",
        ),
    ] = None,
    timeframe: options.TimeframeOption = None,
    timezone: options.Timezone = None,
    calendar: options.Calendar = None,
    extra: options.With = None,
    seed: options.Seed = None,
    config: options.Config = None,
    stamps: options.Stamps = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    with_timezone: options.WithTimezone = None,
    with_delay: options.WithDelay = 0,
) -> None:
    """Walk forward through history with the live engine, and print the scores."""
    from nextbar.cli.replaying import run_replay

    run_replay(
        _dataset(context),
        retrain_every,
        int(live_from.timestamp()) if live_from else None,
        out,
        report,
    )


def compare(
    context: Context,
    what: options.What,
    report: options.Report = None,
    json: options.Json = False,
    target: Annotated[
        Literal["return", "height"] | None, Option(help="What to forecast; both by default.")
    ] = None,
    window: Annotated[
        int, Option(metavar="BARS", min=1, max=500, help="How many bars the network sees.")
    ] = 10,
    hidden: Annotated[
        int, Option(metavar="N", min=1, max=1_024, help="Neurons in the hidden layer.")
    ] = 16,
    seeds: Annotated[
        int, Option(metavar="N", min=1, max=10_000, help="How often each method is run.")
    ] = 11,
    iterations: Annotated[
        int, Option(metavar="N", min=100, max=10_000_000, help="Examples presented in a run.")
    ] = 100_000,
    timeframe: options.TimeframeOption = None,
    timezone: options.Timezone = None,
    calendar: options.Calendar = None,
    extra: options.With = None,
    seed: options.Seed = None,
    config: options.Config = None,
    stamps: options.Stamps = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    with_timezone: options.WithTimezone = None,
    with_delay: options.WithDelay = 0,
) -> None:
    """Race the fast method against backprop, with every rate tuned alike."""
    from nextbar.cli.comparing import run_comparison

    run_comparison(
        _dataset(context),
        target,
        window=window,
        hidden=hidden,
        iterations=iterations,
        seeds=seeds,
        report=report,
        as_json=json,
    )


def bars(
    context: Context,
    what: options.What,
    timeframe: options.TimeframeOption = None,
    timezone: options.Timezone = None,
    calendar: options.Calendar = None,
    config: options.Config = None,
    stamps: options.Stamps = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
) -> None:
    """Print the bars as they were understood, as CSV."""
    from nextbar.cli.listing import print_bars

    start_logging("plain")
    print_bars(what, timeframe, config, _series_flags(context))


def _series_flags(context: Context) -> dict[str, object]:
    flags = {name: context.params.get(name) for name in _SERIES_FLAGS}
    return {name: value for name, value in flags.items() if value is not None}


def _dataset(context: Context) -> "Dataset":
    from nextbar.engine.warmup import announce_compilation
    from nextbar.research.dataset import load_dataset

    start_logging("plain")
    announce_compilation()
    given = context.params
    return load_dataset(
        given["what"],
        given["timeframe"] and Timeframe(given["timeframe"]),
        config=given["config"] and Path(given["config"]),
        extra=tuple(given["extra"] or ()),
        extra_timezone=given["with_timezone"],
        extra_delay=given["with_delay"],
        **_series_flags(context),
    )
