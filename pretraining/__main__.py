"""Trains a base model for every year or two of the corpus, and writes them into the package."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from nextbar.system.pool import CORES
from nextbar_models.forecast import base
from pretraining import corpus
from pretraining.examples import examples_of, histories, joined
from pretraining.training import train, trust


def main() -> None:
    entries = corpus.entries()
    first, last = int(entries["first"].min()[:4]), int(entries["last"].max()[:4])
    # The oldest sees no real bar. The corpus gains most of its kinds of series from 2005 on.
    years = [first - 1, *range(first + 3, 2011, 2), *range(2011, last + 1)]
    with ThreadPoolExecutor(CORES) as pool:
        known = joined(list(chain.from_iterable(pool.map(examples_of, histories()))))
        print(f"{len(known.closed_by):,} examples", flush=True)
        ends = [int(datetime(year + 1, 1, 1, tzinfo=UTC).timestamp()) for year in years]
        closed_by = np.minimum(ends, known.closed_by.max())
        weights, ranges = zip(*pool.map(partial(train, known), closed_by.tolist()), strict=True)
    path = Path(base.__file__).with_name(base.FILE)
    np.savez_compressed(
        path,
        years=years,
        closed_by=closed_by,
        weights=np.array(weights, np.float16),
        ranges=ranges,
        trust=[trust(known, instant) for instant in closed_by.tolist()],
    )
    print(f"{len(years)} models, {path.stat().st_size:,} bytes, in {path}")


if __name__ == "__main__":
    main()
