"""How many model requests a tenant may waste. Pure arithmetic, which `estimate` uses too.

Each real step earns credit. A prepared step costs 1, and is refunded if it is used. So over any
run, wasted requests are at most `Settings.ahead` times the real ones, plus `FIRST_CREDIT`.
"""

FIRST_CREDIT = 2.0
MAX_CREDIT = 12.0
#: The least chance that is worth a request, with no credit to spare and with the most.
_WHEN_POOR, _WHEN_RICH = 0.5, 0.05


def earned(ahead: float) -> float:
    """A tenth is held back, so that a stretch which spends saved credit still keeps to `ahead`."""
    return 0.9 * ahead


def affords(credit: float, chance: float) -> bool:
    """The bar falls as credit builds up, and so settles where the best guesses use it all.

    The last request is kept for what is certain, such as a final transcript.
    """
    if chance >= 1:
        return credit >= 1
    wealth = min(1.0, (credit - 2) / (MAX_CREDIT - 3))
    return credit >= 2 and chance >= _WHEN_POOR * (_WHEN_RICH / _WHEN_POOR) ** wealth
