"""`nextbar serve`: starts the live service, and stops it cleanly."""

import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from nextbar.api.server import Server, listening_socket
from nextbar.clock import Clock
from nextbar.engine.warmup import warm_up
from nextbar.errors import NextbarError
from nextbar.live.service import Service, open_service
from nextbar.research.history import fields_of
from nextbar.settings import Settings, checked, load
from nextbar.sources.catalogue import sources_of
from nextbar.sources.protocol import Source
from nextbar.system.logs import start_logging

log = logging.getLogger(__name__)

BUILT_IN_WATCHLIST = ("SPY", "AAPL", "EURUSD=X", "BTC-USD")
SWITCH_SECONDS = 0.0005
TICK_SECONDS = 0.5


def run_live(symbols: list[str], config: Path | None, flags: dict[str, Any]) -> None:
    def read() -> Settings:
        settings = load(config, **flags)
        names = symbols or (() if config or settings.series else BUILT_IN_WATCHLIST)
        listed = {entry.symbol for entry in settings.series}
        wanted = [_series_entry(name) for name in dict.fromkeys(names)]
        added = [entry for entry in wanted if entry["symbol"] not in listed]
        if not (settings.series or added):
            log.info("%s lists no series; PUT /v1/series/SYMBOL/TIMEFRAME adds them", config)
        return checked(Settings, vars(settings) | {"series": [*settings.series, *added]})

    opened: Future[Service] = Future()
    # On its own thread, which waits if the signal comes while the service is still starting.
    on_hang_up(lambda: Thread(target=lambda: opened.result().reload(read), daemon=True).start())
    settings = read()
    start_logging(settings.log_format)
    with serving(settings, time.time, sources_of(settings), TICK_SECONDS) as service:
        opened.set_result(service)


def _series_entry(name: str) -> dict[str, Any]:
    fields = fields_of(name)
    if fields["source"] == "file":
        raise NextbarError(
            f'{name} is a file: play it with `nextbar demo`, or list it with source = "file" in a'
            " --config file"
        )
    return fields | {"timeframes": ["1h", "1d"]}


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
        gc.freeze()  # or each full collection would stop all requests to look at what was loaded
        yield service
        host, port = socket.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        with service.scheduler.running():
            log.info("serving %d series at http://%s:%d/", len(service.feeds), address, port)
            server.run([socket])


def on_hang_up(act: Callable[[], None]) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: act())
