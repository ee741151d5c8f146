"""From an error budget and labelled questions to the lowest score that may be served."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95

#: A score, and whether its answer was wrong. An infinite score is served at any threshold.
Trial = tuple[float, bool]


@dataclass(frozen=True, slots=True)
class Calibration:
    #: Infinite where there is not enough evidence for any.
    threshold: float = math.inf
    #: The labelled questions at or above the threshold, and those among them that were wrong.
    served: int = 0
    wrong: int = 0
    #: How many of `served` were approved phrasings, held out.
    borrowed: int = 0
    #: The upper confidence bound on the fraction wrong. Without a threshold, the lowest at any.
    bound: float = 1.0


def calibrate(
    trials: Sequence[Trial], budget: float, borrowed: Sequence[Trial] = ()
) -> Calibration:
    """The lowest threshold whose Clopper-Pearson bound is within the budget.

    `borrowed` trials count toward the bound, but cannot outvote the others: those must number
    1 / budget at the threshold, and be within the budget themselves.
    """
    from scipy.special import betaincinv

    if not trials:
        return Calibration()
    pooled = [(*each, True) for each in trials] + [(*each, False) for each in borrowed]
    scores, mistakes, own = np.array(sorted(pooled, reverse=True)).T
    served, wrong = np.arange(1, len(pooled) + 1), np.cumsum(mistakes)
    bounds = betaincinv(wrong + 1, served - wrong, CONFIDENCE)
    # A threshold cannot part equal scores.
    possible = np.append(scores[1:] < scores[:-1], True) & np.isfinite(scores)
    own_served, own_wrong = np.cumsum(own), np.cumsum(mistakes * own)
    vouched = np.maximum(own_wrong, 1) <= budget * own_served
    within = np.flatnonzero(possible & vouched & (bounds <= budget))
    if not len(within):
        return Calibration(bound=float(np.nanmin(bounds[possible], initial=1.0)))
    at = within[-1]
    counts = int(served[at]), int(wrong[at]), int(served[at] - own_served[at])
    return Calibration(float(scores[at]), *counts, float(bounds[at]))


def evidence_needed(budget: float) -> int:
    """The fewest served questions, none of them wrong, that can show a budget to hold."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - budget))
