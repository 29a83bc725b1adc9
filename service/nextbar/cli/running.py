"""Starts the live service or the demo, and stops it cleanly."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from nextbar.api.server import Server, listening_socket
from nextbar.cli.demo import Playback, SkippingClock, closes_from, recorded, series_for, simulated
from nextbar.clock import Clock
from nextbar.engine.warmup import warm_up
from nextbar.errors import NextbarError
from nextbar.live.service import Service, open_service
from nextbar.research.naming import fields_of
from nextbar.settings import Instrument, Settings, checked, load
from nextbar.sources.catalogue import sources_of
from nextbar.sources.protocol import Source
from nextbar.system.logs import start_logging
from nextbar.timeframes import Timeframe

log = logging.getLogger(__name__)

BUILT_IN_WATCHLIST = ("SPY", "AAPL", "EURUSD=X", "BTC-USD")
SWITCH_SECONDS = 0.0005
TICK_SECONDS = 0.5
DEMO_TICK_SECONDS = 0.05
DEMO_BAR_SECONDS = 2


def run_live(symbols: list[str], config: Path | None, flags: dict[str, Any]) -> None:
    def read() -> Settings:
        settings = load(config, **flags)
        names = symbols or (() if config or settings.series else BUILT_IN_WATCHLIST)
        listed = {entry.symbol for entry in settings.series}
        wanted = [_followed(name) for name in dict.fromkeys(names)]
        added = [entry for entry in wanted if entry["symbol"] not in listed]
        if not (settings.series or added):
            raise NextbarError(f"{config} lists no series; add a [[series]] table")
        return checked(Settings, vars(settings) | {"series": [*settings.series, *added]})

    opened: Future[Service] = Future()
    # On its own thread, which waits if the signal comes while the service is still starting.
    _on_hang_up(lambda: Thread(target=lambda: opened.result().reload(read), daemon=True).start())
    settings = read()
    start_logging(settings.log_format)
    with serving(settings, time.time, sources_of(settings), TICK_SECONDS) as service:
        opened.set_result(service)


def _followed(name: str) -> dict[str, Any]:
    fields = fields_of(name)
    if fields["source"] == "file":
        raise NextbarError(
            f'{name} is a file: play it with `nextbar demo`, or list it with source = "file" in a'
            " --config file"
        )
    return fields | {"timeframes": ["1h", "1d"]}


def run_demo(
    files: list[Path],
    timeframe: Timeframe | None,
    reading: dict[str, Any],
    speed: float | None,
    flags: dict[str, Any],
) -> None:
    from nextbar.research import history

    _on_hang_up(lambda: signal.raise_signal(signal.SIGTERM))  # the terminal has closed
    given = load(**flags)
    start_logging(given.log_format)
    if files:
        named_files = [checked(Instrument, fields_of(f"file:{f}") | reading) for f in files]
        loaded = [
            history.load(item, [timeframe] if timeframe else [], given) for item in named_files
        ]
        recordings, start = recorded(loaded)
    else:
        log.info("this market is simulated: no price in it is real")
        recordings, start = simulated(time.time())
    bar_seconds = min(item.feed.timeframe.seconds for item in recordings)
    speed = speed or bar_seconds / DEMO_BAR_SECONDS
    clock = SkippingClock(closes_from(recordings, start), bar_seconds, speed)
    source = recordings[0].feed.source
    with TemporaryDirectory(prefix="nextbar-demo-") as folder:
        # Only the address and the token carry over: the demo never touches a real store.
        fields = {name: vars(given)[name] for name in ("host", "port", "token", "token_file")}
        fields |= {"data_dir": folder, "series": series_for(recordings)}
        settings = checked(Settings, fields | {"sources": {source: ""}})
        with serving(settings, clock, {source: Playback(recordings)}, DEMO_TICK_SECONDS) as service:
            service.collector.poll()
            service.collector.wait()
            service.jobs.wait()
            clock.start()


@contextmanager
def serving(
    settings: Settings, clock: Clock, sources: Mapping[str, Source], tick_seconds: float
) -> Iterator[Service]:
    """Opens the service, lets the caller prepare it, and then serves until a signal comes."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # A request waits this long for a busy thread each time that it needs the interpreter back.
    sys.setswitchinterval(SWITCH_SECONDS)
    with (
        suppress(KeyboardInterrupt),
        open_service(settings, clock, sources, tick_seconds) as service,
        listening_socket(settings) as socket,
    ):
        server = Server(service)
        warm_up()
        yield service
        host, port = socket.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        with service.scheduler.running():
            log.info("serving %d series at http://%s:%d/", len(service.feeds), address, port)
            server.run([socket])


def _on_hang_up(act: Callable[[], None]) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: act())
