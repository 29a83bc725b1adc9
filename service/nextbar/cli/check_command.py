"""`nextbar check`: prints the feasibility verdict."""

import json
from dataclasses import asdict

from nextbar.research.dataset import Dataset
from nextbar_models import Verdict, check


def show_check(dataset: Dataset, *, as_json: bool) -> None:
    found = check(dataset.series.config, dataset.log_returns())
    targets = {
        "return": (found.returns, found.smallest_hidden_returns),
        "height": (found.height, found.smallest_hidden_height),
    }
    if as_json:
        fields = {
            name: asdict(verdict) | {"smallest_hidden": smallest}
            for name, (verdict, smallest) in targets.items()
        }
        print(json.dumps(fields, indent=2))
        return
    feed = dataset.series.feed
    print(f"{feed.symbol} {feed.timeframe}: {len(dataset.bars):,} bars.")
    print("The budget is one step of the fast method a bar, each bar scored before it is learned.")
    for name, (verdict, smallest) in targets.items():
        answer = "can be learned" if verdict.feasible else "cannot be learned"
        print(f"\n{name.capitalize()}: {'not known' if verdict.confidence is None else answer}.")
        print("\n".join(f"  {line}" for line in _details(verdict, smallest)))


def _details(verdict: Verdict, smallest: int | None) -> list[str]:
    if verdict.error_ratio is None or verdict.confidence is None:
        return [f"{verdict.bars:,} of its bars could be scored, which is too few to tell."]
    gain = 1 - verdict.error_ratio
    sure = "over 99%" if verdict.confidence > 0.99 else f"{verdict.confidence:.0%}"
    lines = [
        f"On later bars its squared error is {abs(gain):.1%} {'below' if gain > 0 else 'above'}"
        " the naive forecast's.",
        f"The confidence that it beats the naive forecast is {sure}.",
    ]
    if smallest:
        neurons = "1 neuron" if smallest == 1 else f"{smallest} neurons"
        lines.append(f"The smallest hidden layer that does it has {neurons}.")
    return lines
