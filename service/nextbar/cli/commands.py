"""The commands and their options. Each imports what it needs when run, so `--help` is instant."""

import sys
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from nextbar.cli.options import (
    Calendar,
    Columns,
    Config,
    Cost,
    DataDir,
    Dates,
    Decimal,
    Feature,
    Horizon,
    Host,
    Json,
    Port,
    Report,
    Seed,
    ServiceConfig,
    Stamps,
    TimeframeOption,
    Timezone,
    What,
    Whats,
    With,
    WithDelay,
    WithStamps,
    WithTimezone,
)
from nextbar.errors import NextbarError
from nextbar.system.logs import start_logging
from nextbar.timeframes import Timeframe

if TYPE_CHECKING:
    from nextbar.research.dataset import Dataset

_SERIES_FLAGS = ("timezone", "calendar", "stamps", "dates", "decimal", "seed", "cost_bps")


def serve(
    symbols: Annotated[
        list[str] | None,
        Argument(metavar="[SYMBOL]...", help="Yahoo symbols or source:symbol, on 1h and 1d."),
    ] = None,
    config: ServiceConfig = None,
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
) -> None:
    """Run the service. With no symbols and no file it follows a small built-in watchlist."""
    from nextbar.cli.serve import run_live

    run_live(symbols or [], config, {"host": host, "port": port, "data_dir": data_dir})


def demo(
    context: Context,
    files: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Files of bars to play.")
    ] = None,
    speed: Annotated[
        float | None,
        Option(
            metavar="X", min=0.01, max=1e9, help="Times real time. Default: a bar in 2 seconds."
        ),
    ] = None,
    host: Host = None,
    port: Port = None,
    timeframe: TimeframeOption = None,
    timezone: Timezone = None,
    calendar: Calendar = None,
    stamps: Stamps = None,
    dates: Dates = None,
    decimal: Decimal = None,
    columns: Columns = None,
) -> None:
    """Run the service with no network, on a fast clock, over files or a simulated market."""
    from nextbar.cli.demo import run_demo

    run_demo(files or [], timeframe, _series_flags(context), speed, {"host": host, "port": port})


def status(
    url: Annotated[
        str | None,
        Option(envvar="NEXTBAR_URL", help="The service; http://127.0.0.1:8000 by default."),
    ] = None,
) -> None:
    """Show a running service's watchlist. A token, if needed, comes from NEXTBAR_TOKEN."""
    from nextbar.cli.status_command import show_status

    show_status(url)


def backup(
    target: Annotated[Path, Argument(metavar="FILE", help="A new SQLite file to write.")],
    config: ServiceConfig = None,
    data_dir: DataDir = None,
) -> None:
    """Copy the store as of one instant, while the service runs or not."""
    from nextbar.settings import load
    from nextbar.store.opening import back_up

    settings = load(config, data_dir=data_dir)
    back_up(settings.data_dir, settings.database, target)
    print(f"copied the store to {target}")


def check(
    context: Context,
    what: What,
    json: Json = False,
    timeframe: TimeframeOption = None,
    timezone: Timezone = None,
    calendar: Calendar = None,
    extra: With = None,
    seed: Seed = None,
    config: Config = None,
    stamps: Stamps = None,
    dates: Dates = None,
    decimal: Decimal = None,
    columns: Columns = None,
    feature: Feature = None,
    with_timezone: WithTimezone = None,
    with_stamps: WithStamps = None,
    with_delay: WithDelay = 0,
) -> None:
    """Say whether the next bar's return and height can be learned."""
    from nextbar.cli.check_command import show_check

    show_check(_dataset(context), as_json=json)


def replay(
    context: Context,
    whats: Whats,
    horizon: Annotated[
        list[int] | None,
        Option(metavar="N", min=1, help="How many bars a row describes; 1 by default. May repeat."),
    ] = None,
    retrain_every: Annotated[
        int | None, Option(metavar="BARS", min=1, help="Retrain backprop so often, not nightly.")
    ] = None,
    cost_bps: Cost = None,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Write the rows here.")] = None,
    report: Report = None,
    live_from: Annotated[
        datetime | None,
        Option(
            metavar="TIME",
            formats=["%Y-%m-%dT%H:%M:%S%z"],
            help="Retrain as a service did whose /v1/series gives this live_from.",
        ),
    ] = None,
    timeframe: TimeframeOption = None,
    timezone: Timezone = None,
    calendar: Calendar = None,
    extra: With = None,
    seed: Seed = None,
    config: Config = None,
    stamps: Stamps = None,
    dates: Dates = None,
    decimal: Decimal = None,
    columns: Columns = None,
    feature: Feature = None,
    with_timezone: WithTimezone = None,
    with_stamps: WithStamps = None,
    with_delay: WithDelay = 0,
) -> None:
    """Walk forward through history with the live engine, and print the scores."""
    from nextbar.research.basket import load_basket
    from nextbar.research.replay import replay_to_files

    horizons = list(dict.fromkeys(horizon or [1]))
    results = replay_to_files(
        load_basket(list(dict.fromkeys(whats)), partial(_dataset, context, horizon=horizons)),
        horizons,
        retrain_every=retrain_every,
        live_from=int(live_from.timestamp()) if live_from else None,
        out=out,
        report=report,
    )
    print(*results, sep="\n\n")


def evaluate(
    context: Context,
    whats: Whats,
    horizon: Horizon = 1,
    against: Annotated[
        Path | None, Option(metavar="CONFIG", help="Other settings to compare on the same bars.")
    ] = None,
    json: Json = False,
    report: Report = None,
    retrain_every: Annotated[
        int | None,
        Option(metavar="BARS", min=1, help="Retrain backprop so often; 500 or more by default."),
    ] = None,
    cost_bps: Cost = None,
    timeframe: TimeframeOption = None,
    timezone: Timezone = None,
    calendar: Calendar = None,
    extra: With = None,
    seed: Seed = None,
    config: Config = None,
    stamps: Stamps = None,
    dates: Dates = None,
    decimal: Decimal = None,
    columns: Columns = None,
    feature: Feature = None,
    with_timezone: WithTimezone = None,
    with_stamps: WithStamps = None,
    with_delay: WithDelay = 0,
) -> None:
    """Say whether stops and position sizes beat those from the strongest form of ATR."""
    from nextbar.research.basket import run_evaluation

    result = run_evaluation(
        list(dict.fromkeys(whats)),
        partial(_dataset, context),
        {"config": against} if against else None,
        horizon=horizon,
        retrain_every=retrain_every,
        report=report,
    )
    print(result.to_json() if json else result)


def compare(
    context: Context,
    what: What,
    report: Report = None,
    json: Json = False,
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
    timeframe: TimeframeOption = None,
    timezone: Timezone = None,
    calendar: Calendar = None,
    extra: With = None,
    seed: Seed = None,
    config: Config = None,
    stamps: Stamps = None,
    dates: Dates = None,
    decimal: Decimal = None,
    columns: Columns = None,
    feature: Feature = None,
    with_timezone: WithTimezone = None,
    with_stamps: WithStamps = None,
    with_delay: WithDelay = 0,
) -> None:
    """Race the fast method against backprop, with every rate tuned alike."""
    from nextbar.cli.compare import run_comparison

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
    what: What,
    timeframe: TimeframeOption = None,
    timezone: Timezone = None,
    calendar: Calendar = None,
    config: Config = None,
    stamps: Stamps = None,
    dates: Dates = None,
    decimal: Decimal = None,
    columns: Columns = None,
    feature: Feature = None,
) -> None:
    """Print the bars as they were understood, as CSV."""
    from nextbar.formats import bars_csv
    from nextbar.research.history import load_bars

    start_logging("plain")
    loaded = load_bars(what, timeframe, config=config, **_series_flags(context))
    sys.stdout.writelines(bars_csv(loaded))


def _series_flags(context: Context) -> dict[str, object]:
    flags = {name: context.params.get(name) for name in _SERIES_FLAGS}
    flags["features"] = context.params.get("feature") or None
    if text := context.params.get("columns"):
        pairs = [pair.partition("=") for pair in text.split(",")]
        if not all(role and name for role, _, name in pairs):
            raise NextbarError(f"--columns {text}: expected pairs such as close=tradePrice,time=ts")
        flags["columns"] = {role.strip().lower(): name.strip() for role, _, name in pairs}
    return {name: value for name, value in flags.items() if value is not None}


def _dataset(context: Context, **instead: object) -> "Dataset":
    from nextbar.engine.warmup import announce_compilation
    from nextbar.research.dataset import load_dataset

    start_logging("plain")
    announce_compilation()
    given: dict[str, Any] = context.params | instead
    return load_dataset(
        given["what"],
        given["timeframe"] and Timeframe(given["timeframe"]),
        config=given["config"] and Path(given["config"]),
        extra=tuple(given["extra"] or ()),
        extra_timezone=given["with_timezone"],
        extra_stamps=given["with_stamps"],
        extra_delay=given["with_delay"],
        horizon=given.get("horizon", 1),
        **_series_flags(context),
    )
