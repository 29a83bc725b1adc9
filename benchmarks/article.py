"""The article's experiment on Rosneft, and a test of each of its claims. See docs/article.md."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from nextbar.article.methods import BACKPROP, LITERAL, STABLE, Method, Task, TrainingRun
from nextbar.article.summary import Summary, setting, spread, summarise, tables
from nextbar.article.tuning import Comparison, compare
from nextbar.article.windows import TARGETS, Target, parts_of
from nextbar.research.dataset import load_dataset
from nextbar_models import LogReturns

ROOT = Path(__file__).resolve().parents[1]
BARS = ROOT.parent / "shared" / "data" / "bars"
PICTURE = ROOT / "docs" / "images" / "article.png"

WINDOW, HIDDEN, ITERATIONS, SEEDS = 10, 16, 100_000, 31
FORMS = (LITERAL, STABLE)
LOOSE_MARGIN = 0.25
D_SHAPES, D_BUDGETS, D_SEEDS = ((2, 2), (10, 16), (30, 32)), (1_000, 10_000, 100_000), 10
D_LEVELS = np.arange(30, 100) / 100
E_ITERATIONS, E_SEEDS = 10_000, 200

Row = tuple[str, ...]


@dataclass(frozen=True)
class Case:
    name: str
    file: str
    inputs: dict[str, str | None]
    """Each file's calendar. Without one, a daily bar counts from the next day."""
    end: str
    """The day after Brent's last. All the inputs begin before Rosneft does."""


CASES = (
    Case("Daily", "ROSN_1d", {"BRENT_1d": None, "RTSI_1d": "XMOS"}, "2019-07-03"),
    Case("Hourly", "ROSN_1h", {"BRENTCFD_1h": None}, "2023-09-12"),
)


def main() -> None:
    if not BARS.is_dir():
        print("article: skipped, since the real market data in ../shared/data is absent")
        return
    summaries: dict[str, Summary] = {}
    claims: dict[Row, list[Row]] = {}
    for case in CASES:
        log_returns = _log_returns(case)
        for target in TARGETS:
            name = f"{case.name} {target}"
            task = Task(parts_of(log_returns, target, WINDOW), HIDDEN, ITERATIONS)
            found = compare(task, SEEDS)
            summaries[name] = summarise(found)
            print(f"\n## {name}\n\n{setting(summaries[name])}")
            for table in tables(summaries[name]):
                _print_table(table.title, table.header, table.rows)
            for header, rows in _claims(found, log_returns, target).items():
                claims.setdefault(header, []).extend((name, *row) for row in rows)
    for (title, *columns), rows in claims.items():
        _print_table(f"## {title}", ("Case", *columns), rows)
    _draw(summaries)


def _log_returns(case: Case) -> LogReturns:
    def entry(table: str, file: str, calendar: str | None) -> str:
        fields = {"symbol": file, "source": "file", "path": str(BARS / f"{file}.csv.gz")}
        fields |= {"calendar": calendar} if calendar else {"timezone": "UTC"}
        return "\n".join([f"[[{table}]]", *(f"{k} = {json.dumps(v)}" for k, v in fields.items())])

    inputs = [entry("series.inputs", *item) for item in case.inputs.items()]
    with TemporaryDirectory() as folder:
        config = Path(folder) / "nextbar.toml"
        config.write_text("\n".join([entry("series", case.file, "XMOS"), *inputs]))
        log_returns = load_dataset(str(BARS / f"{case.file}.csv.gz"), config=config).log_returns()
    return log_returns[
        : int(log_returns.time.searchsorted(pd.Timestamp(case.end, tz="UTC").timestamp()))
    ]


def _claims(found: Comparison, log_returns: LogReturns, target: Target) -> dict[Row, list[Row]]:
    """Each claim's rows, under its title and header."""
    races = (found, compare(found.task, SEEDS, margin=LOOSE_MARGIN))
    reach = ("Fast reached", "SGD too", "SGD in the end", "Fast did not", "Yet SGD reached")
    return {
        ("A", "Literal / SGD", "Stable / SGD", "Stable, entropy / SGD"): [_cost(found)],
        ("B", "Level", *(item.method.label for item in found.outcomes.values())): [
            _times(race) for race in races
        ],
        ("C", "Form", "Weights", "Pairs", "Unseen error, fast / SGD", "p"): [*_accuracy(*races)],
        ("D", "Form", *reach): [*_feasibility(found, log_returns, target)],
        ("E", "Form", "Validation error, entropy / seeded", "p", "Unseen", "p"): [*_entropy(found)],
    }


def _cost(found: Comparison) -> Row:
    backprop = found.outcomes[BACKPROP.name].iteration_seconds
    names = (LITERAL.name, STABLE.name, "stable_entropy")
    ratios = [spread(np.divide(found.outcomes[n].iteration_seconds, backprop)) for n in names]
    return tuple(f"{ratio.median:.2f} ({ratio.q25:.2f}-{ratio.q75:.2f})" for ratio in ratios)


def _times(found: Comparison) -> Row:
    medians = [result.race.seconds.median for result in summarise(found).methods.values()]
    return f"{found.level:.3f}", *("never" if s is None else f"{1e3 * s:.3f}" for s in medians)


def _accuracy(strict: Comparison, loose: Comparison) -> Iterator[Row]:
    for form in FORMS:
        fast, backprop = strict.outcomes[form.name].runs, strict.outcomes[BACKPROP.name].runs
        yield form.label, "best", str(len(fast)), *_paired(_unseen(fast), _unseen(backprop))
        fast, backprop = loose.outcomes[form.name].races, loose.outcomes[BACKPROP.name].races
        both = np.maximum(_validation(fast), _validation(backprop)) <= loose.level
        ratio = _paired(_unseen(fast)[both], _unseen(backprop)[both])
        yield form.label, f"at {loose.level:.3f}", str(both.sum()), *ratio


def _feasibility(found: Comparison, log_returns: LogReturns, target: Target) -> Iterator[Row]:
    """Backprop starts from other weights than the fast method."""
    tasks = [Task(parts_of(log_returns, target, w), hidden, ITERATIONS) for w, hidden in D_SHAPES]
    by_rate = np.array([_least_errors(tasks, BACKPROP, rate, 100) for rate in BACKPROP.rates])
    # The claim is that backprop can, so it gets its best rate for each network and budget.
    best = np.median(by_rate, axis=2, keepdims=True).argmin(axis=0, keepdims=True)
    followed = np.take_along_axis(by_rate, best, axis=0)[0, ..., None] <= D_LEVELS
    in_the_end = np.broadcast_to(followed[:, :, -1:], followed.shape)
    for form in FORMS:
        fast = _least_errors(tasks, form, found.outcomes[form.name].rate, 200)
        reached = fast[..., None] <= D_LEVELS
        if_reached = f"{reached.sum():,}", _share(followed[reached]), _share(in_the_end[reached])
        yield form.label, *if_reached, f"{(~reached).sum():,}", _share(followed[~reached])


def _least_errors(tasks: list[Task], method: Method, rate: float, first_seed: int) -> np.ndarray:
    """[networks, seeds, budgets]"""

    def within_budgets(task: Task, seed: int) -> list[float]:
        errors = task.run(method, rate, first_seed + seed).errors
        return [errors[task.checks <= budget].min() for budget in D_BUDGETS]

    return np.array([[within_budgets(task, seed) for seed in range(D_SEEDS)] for task in tasks])


def _share(hits: np.ndarray) -> str:
    return f"{hits.mean():.0%}" if len(hits) else "-"


def _entropy(found: Comparison) -> Iterator[Row]:
    """The two runs of a pair differ in the source of their shares, and in nothing else."""
    task, seeds = replace(found.task, iterations=E_ITERATIONS), range(1_000, 1_000 + E_SEEDS)
    for form in FORMS:
        rate = found.outcomes[form.name].rate
        truly, seeded = (
            [task.run(replace(form, entropy=entropy), rate, seed) for seed in seeds]
            for entropy in (True, False)
        )
        validation = _paired(_validation(truly), _validation(seeded))
        yield form.label, *validation, *_paired(_unseen(truly), _unseen(seeded))


def _validation(runs: list[TrainingRun]) -> np.ndarray:
    return np.array([run.validation_error for run in runs])


def _unseen(runs: list[TrainingRun]) -> np.ndarray:
    return np.array([run.unseen_error for run in runs])


def _paired(ours: np.ndarray, theirs: np.ndarray) -> Row:
    """The geometric mean ratio, its 95% interval and p, by a paired t-test on the logarithms."""
    if len(ours) < 5:
        return "too few", "-"
    logs = np.log(ours / theirs)
    test = stats.ttest_1samp(logs, 0)
    low, high = np.exp(test.confidence_interval())
    p = "<0.001" if test.pvalue < 0.001 else f"{test.pvalue:.3f}"
    return f"{np.exp(logs.mean()):.3f} ({low:.3f}-{high:.3f})", p


def _print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def _draw(summaries: dict[str, Summary]) -> None:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    for axes, (name, summary) in zip(figure.subplots(2, 2).flat, summaries.items(), strict=True):
        for result in summary.methods.values():
            low, median, high = np.array([[*vars(p).values()] for p in result.curve], float).T
            axes.plot(summary.checks, median, label=result.label, linewidth=1.3)
            axes.fill_between(summary.checks, low, high, alpha=0.12)
        axes.axhline(1, color="black", linestyle=":", linewidth=1, label="Naive forecast")
        axes.set(title=name, xscale="log", yscale="log", xlabel="iterations")
        least = min(result.validation_error.q25 or 1 for result in summary.methods.values())
        ticks = [0.4, 0.5, 0.7, 1, 1.2, 1.5, 2, 3, 4]
        axes.set_yticks(ticks, map(str, ticks))
        axes.set_yticks([], minor=True)
        axes.set(ylabel="validation error / naive", ylim=(0.95 * least, 4))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    main()
