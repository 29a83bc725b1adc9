"""What each stage of a forecast adds: from the baseline alone upwards, and each one left out."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.forecasts.comparisons import SETS
from benchmarks.forecasts.histories import ABSENT, BARS, horizon_forecasts
from benchmarks.forecasts.losses import HORIZONS, losses_of, ratios, touch_rates
from benchmarks.forecasts.samples import Member, by_class, measured, sample, sample_parser
from benchmarks.tables import accuracy_doc, print_table
from nextbar_models import Stage

_STAGES = {
    Stage.BASE: "base model",
    Stage.NIGHTLY: "nightly networks",
    Stage.FAST: "fast method",
    Stage.CALIBRATION: "calibrator",
}
_ALL = Stage(sum(_STAGES))
_MOST_SERIES, _LAST_BARS = 12, 6_000


def main(tuning: bool, most: int | None) -> None:
    members = sample(tuning, most or _MOST_SERIES, _LAST_BARS)
    table = by_class(measured(_measure, members), members)
    doc = None if most else accuracy_doc(tuning)
    for name in SETS:
        figures = table.loc[name]
        rows = [(label, *figures[label]) for label, _ in _variants()]
        header = ["Stages", *figures.index.unique(level=1)]
        print_table(f"Stages: {name}", header, rows, doc)


def _variants() -> Iterator[tuple[str, Stage]]:
    stages = Stage(0)
    yield "Baseline alone", stages
    for stage, name in _STAGES.items():
        stages |= stage
        yield f"+ {name}", stages
    for stage, name in _STAGES.items():
        yield f"All but the {name}", _ALL ^ stage


def _measure(member: Member) -> pd.Series:
    """By variant: its losses over those of all stages, and its 5% stops' touch rates."""
    dataset, variants = member.dataset(), dict(_variants())
    log_returns, losses, rates = dataset.log_returns(), {}, {}
    for stages in set(variants.values()):
        predicted = horizon_forecasts(dataset, stages=stages)
        losses[stages] = losses_of(log_returns, predicted).iloc[member.first :]
        longest = touch_rates(log_returns, predicted, member.first)[HORIZONS[-1]]
        rates[stages] = longest[["low_q05", "high_q95"]].add_suffix(f", {HORIZONS[-1]}: touched, %")
    return pd.concat(
        {
            label: pd.concat([ratios(losses[stages], losses[_ALL]), rates[stages]])
            for label, stages in variants.items()
        }
    )


if __name__ == "__main__":
    parser = sample_parser()
    arguments = parser.parse_args()
    if not BARS.is_dir():
        parser.exit(message=ABSENT)
    main(arguments.tuning, arguments.series)
