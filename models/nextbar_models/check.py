"""The feasibility check of a whole history, by the same steps as the service takes bar by bar."""

from dataclasses import dataclass

from nextbar_models.feasibility import Verdicts
from nextbar_models.features import Features
from nextbar_models.follower import WIDTH, Follower
from nextbar_models.series import LogReturns, ModelConfig

_NARROWER = (1, 2, 4, 8)


@dataclass(frozen=True)
class Check(Verdicts):
    """The service's verdicts, and the narrowest hidden layer that earns each; None if none does."""

    smallest_hidden_returns: int | None
    smallest_hidden_height: int | None


def check(config: ModelConfig, log_returns: LogReturns) -> Check:
    """One pass of the fast method over the bars, each scored before it is learned."""
    described = Features(config).advance(log_returns)
    tried: dict[int, Verdicts] = {}

    def verdicts(width: int) -> Verdicts:
        if width not in tried:
            follower = Follower(config, width=width)
            follower.advance(*described)
            tried[width] = follower.verdicts()
        return tried[width]

    def smallest(target: str) -> int | None:
        if not getattr(verdicts(WIDTH), target).feasible:
            return None
        return next((w for w in _NARROWER if getattr(verdicts(w), target).feasible), WIDTH)

    served = verdicts(WIDTH)
    return Check(served.returns, served.height, smallest("returns"), smallest("height"))
