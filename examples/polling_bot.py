"""A bot that acts once on each new forecast. Try it against `nextbar demo`:

python examples/polling_bot.py SIM-TREND 5m
"""

import math
import sys
import time

from nextbar.client import Client, Row, ServiceError


def act(row: Row) -> None:
    """Put your orders here. An expired or late row always has signal 0."""
    low, high = row.close * math.exp(row.q10), row.close * math.exp(row.q90)
    side = {1: "long", -1: "short", 0: f"flat ({row.reason})"}[row.signal]
    if row.signal:
        stop, size = row.stop_price(0.05, row.signal), row.position_size(0.002)
        side += f" {size:.0%} of equity, stop at {stop:.6g}"
    print(f"{row.target_time:%Y-%m-%d %H:%M} closes at {low:.6g} to {high:.6g}: {side}", flush=True)


def run(symbol: str, timeframe: str) -> None:
    seen = None
    with Client() as service:
        while True:
            try:
                row = service.latest(symbol, timeframe, after=seen, wait=60)
            except ServiceError as error:
                if not error.passing:
                    sys.exit(str(error))
                print(error, file=sys.stderr)
                time.sleep(5)
                continue
            if row:
                act(row)
                seen = row.bar_time


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    run(*sys.argv[1:])
