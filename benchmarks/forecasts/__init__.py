"""Forecasts against the standard models, and signals on markets whose truth is known."""

import argparse
import time

from threadpoolctl import threadpool_limits

from benchmarks.forecasts import accuracy, horizons, signals
from benchmarks.forecasts.histories import ABSENT, BARS


def main(tuning: bool = False, with_chronos: bool = True) -> None:
    """With `tuning`, the bars that are otherwise scored are cut off, and other seeds are used."""
    began = time.process_time()
    with threadpool_limits(1):
        if BARS.is_dir():
            accuracy.report(tuning, with_chronos)
            horizons.report(tuning)
            signals.report_real(tuning)
        else:
            print(ABSENT)
        signals.report_simulated(tuning)
    print(f"{time.process_time() - began:.0f} s of processor time.")


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--tuning", action="store_true", help="keep away from the bars and seeds that are reported"
    )
    return parser
