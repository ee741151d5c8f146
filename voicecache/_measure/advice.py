"""The one or two changes that would save most waiting. Each is counted alone, against no cache."""

from voicecache._measure.figures import Figures, fraction
from voicecache._measure.wait_tally import WaitTally

#: A change that saves less than this part of the wait is not worth naming.
_WORTH = 0.01


def changes(waits: WaitTally, ahead: Figures) -> list[Figures]:
    """A cache that gains most by sharing in the tenant is named once, with that sharing."""
    tools = [name for name, _ in waits.tools.most_common(3)]
    found: list[Figures] = [
        {"change": "speech", "saved_ms": waits.mean("speech")},
        {
            "change": "standalone" if waits.ms["standalone"] else "responses",
            "saved_ms": waits.mean("responses", "standalone"),
        },
        {
            "change": "shared_tools" if waits.ms["shared_tools"] else "tools",
            "saved_ms": waits.mean("tools", "shared_tools"),
            "tools": tools,
        },
        {
            "change": "ahead",
            "saved_ms": ahead["modelled_saved_ms"] * waits.answers / max(waits.turns, 1),
            "budget": ahead["budget"],
            "turns_tried": ahead["turns"],
            "extra_requests": fraction(ahead["wasted_requests"], ahead["real_requests"]),
        },
    ]
    worth = [it for it in found if it["saved_ms"] > _WORTH * waits.mean("uncached")]
    best = sorted(worth, key=lambda it: -it["saved_ms"])[:2]
    return [{**it, "saved_ms": round(it["saved_ms"])} for it in best]


def described(best: list[Figures]) -> list[str]:
    if not best:
        return ["No change would save 1% of the waiting on these calls."]
    return [
        "What would gain most, each counted alone:",
        *(
            f"{number}. {_advice(it)} That saves {it['saved_ms']:,} ms a turn."
            for number, it in enumerate(best, 1)
        ),
    ]


def _advice(change: Figures) -> str:
    tools = ", ".join(change.get("tools", ()))
    match change["change"]:
        case "speech":
            return "Put the voice behind the speech cache."
        case "responses":
            return "Put the model behind the response cache, and name each caller as a subject."
        case "standalone":
            return "Cache responses, and mark opening questions as standalone if they are."
        case "tools":
            return f"Declare {tools} as cached reads, if they only read."
        case "shared_tools":
            return f"Declare {tools} as reads shared in the tenant, if no result is private."
    return (
        f"Prepare replies ahead, with ahead={change['budget']:g} in Pipecat, LiveKit or the "
        f"controller. On {change['turns_tried']:,} of these turns it made "
        f"{change['extra_requests']:.0%} more model requests."
    )
