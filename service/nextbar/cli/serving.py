"""The commands that run the service or look after it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nextbar.cli import options


def serve(
    symbols: Annotated[
        list[str] | None,
        Argument(metavar="[SYMBOL]...", help="Yahoo symbols or source:symbol, on 1h and 1d."),
    ] = None,
    config: options.ServiceConfig = None,
    host: options.Host = None,
    port: options.Port = None,
    data_dir: options.DataDir = None,
) -> None:
    """Run the service. With no symbols and no file it follows a small built-in watchlist."""
    from nextbar.cli.running import run_live

    run_live(symbols or [], config, {"host": host, "port": port, "data_dir": data_dir})


def demo(
    files: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Files of bars to play.")
    ] = None,
    speed: Annotated[
        float | None,
        Option(
            metavar="X", min=0.01, max=1e9, help="Times real time. Default: a bar in 2 seconds."
        ),
    ] = None,
    host: options.Host = None,
    port: options.Port = None,
    timeframe: options.TimeframeOption = None,
    timezone: options.Timezone = None,
    calendar: options.Calendar = None,
    stamps: options.Stamps = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
) -> None:
    """Run the service with no network, on a fast clock, over files or a simulated market."""
    from nextbar.cli.running import run_demo

    reading = {"timezone": timezone, "calendar": calendar, "dates": dates, "decimal": decimal}
    reading["stamps"] = stamps or "open"
    run_demo(files or [], timeframe, reading, speed, {"host": host, "port": port})


def status(
    url: Annotated[
        str | None,
        Option(envvar="NEXTBAR_URL", help="The service; http://127.0.0.1:8000 by default."),
    ] = None,
) -> None:
    """Show a running service's watchlist. A token, if needed, comes from NEXTBAR_TOKEN."""
    from nextbar.cli.watching import show_status

    show_status(url)


def backup(
    target: Annotated[Path, Argument(metavar="FILE", help="A new SQLite file to write.")],
    config: options.ServiceConfig = None,
    data_dir: options.DataDir = None,
) -> None:
    """Copy the store as of one instant, while the service runs or not."""
    from nextbar.settings import load
    from nextbar.store.opening import back_up

    settings = load(config, data_dir=data_dir)
    back_up(settings.data_dir, settings.database, target)
    print(f"copied the store to {target}")
