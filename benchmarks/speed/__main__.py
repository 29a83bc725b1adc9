"""Prints a table for the usual size and one for ten times it. Arguments choose parts or a size."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import book, commands, over_http, pushes, service
from nextbar.engine.warmup import warm_up

PARTS = (
    commands.starting,
    commands.reading,
    commands.replay,
    commands.nightly_replay,
    commands.evaluating,
    pushes.one_series,
    pushes.rebuilding,
    book.covariance,
    over_http.many_series,
    over_http.monitoring,
    service.closing_together,
    service.nightly,
)


def main(chosen: list[str]) -> None:
    scales = [int(word) for word in chosen if word.isdigit()] or [1, 10]
    parts = [part for part in PARTS if part.__name__ in chosen] or PARTS
    warm_up()
    with TemporaryDirectory() as folder:
        for scale in scales:
            print(f"\n| Work, at {scale}x the usual size | Measured |\n|---|---|")
            for part in parts:
                for line in part(Path(folder), scale):
                    print(line, flush=True)


main(sys.argv[1:])
