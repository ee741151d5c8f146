"""How many model requests a tenant may waste. Pure arithmetic, which `estimate` uses too.

Each real step earns `Settings.ahead`. A prepared step costs 1, and is refunded if it is used. So
over any run, wasted requests are at most `ahead` times the real ones, plus `FIRST_CREDIT`.
"""

FIRST_CREDIT = 2.0
MAX_CREDIT = 20.0
#: At this chance and above, such as for a final transcript, the last request may be spent.
SURE = 0.9
#: The least chance that is worth a request, with no credit to spare and with the most.
_WHEN_POOR, _WHEN_RICH = 0.5, 0.08


def affords(credit: float, chance: float) -> bool:
    """The bar falls as credit builds up, and so settles where the best guesses use it all."""
    if chance >= SURE:
        return credit >= 1
    wealth = min(1.0, (credit - 2) / (MAX_CREDIT - 3))
    return credit >= 2 and chance >= _WHEN_POOR * (_WHEN_RICH / _WHEN_POOR) ** wealth
