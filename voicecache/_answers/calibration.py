"""From an error budget and labelled questions to the lowest score that may be served."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95


@dataclass(frozen=True, slots=True)
class Calibration:
    #: Infinite where there is not enough evidence for any.
    threshold: float = math.inf
    #: The labelled questions at or above the threshold, and those among them that were wrong.
    served: int = 0
    wrong: int = 0
    #: The upper confidence bound on the fraction wrong. Without a threshold, the lowest at any.
    bound: float = 1.0


def calibrate(trials: Sequence[tuple[float, bool]], budget: float) -> Calibration:
    """Each trial is a score, and whether its answer was wrong. The bound is Clopper-Pearson's.

    An infinite score stands for a question that is served at any threshold.
    """
    from scipy.special import betaincinv

    if not trials:
        return Calibration()
    scores, mistakes = np.array(sorted(trials, reverse=True)).T
    served, wrong = np.arange(1, len(trials) + 1), np.cumsum(mistakes)
    bounds = betaincinv(wrong + 1, served - wrong, CONFIDENCE)
    # A threshold cannot part equal scores.
    possible = np.append(scores[1:] < scores[:-1], True) & np.isfinite(scores)
    within = np.flatnonzero(possible & (bounds <= budget))
    if not len(within):
        return Calibration(bound=float(np.nanmin(bounds[possible], initial=1.0)))
    at = within[-1]
    return Calibration(float(scores[at]), int(served[at]), int(wrong[at]), float(bounds[at]))


def evidence_needed(budget: float) -> int:
    """The fewest served questions, none of them wrong, that can show a budget to hold."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - budget))
