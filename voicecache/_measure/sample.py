"""A few made-up calls to a bicycle shop, for trying `bench` without a file.

They are built from templates, so their rate of reuse says nothing about real calls.
"""

import random

from voicecache._measure.transcripts import RecordedCall
from voicecache.ports import Message

_NAMES = ("Ada", "Bo", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "June", "Kofi", "Lea")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_PARTS = ("rear wheel", "chain", "front brake", "saddle", "gear cable", "headlight", "left pedal")
_REQUESTS = (
    ("Is my bike ready?", "Your bike will be ready on {day} with a new {part}."),
    ("What will the repair cost?", "The new {part} comes to {price} dollars. That includes labor."),
    ("Can I bring it in?", "Of course, we have a slot at {hour} on {day}. Shall I book it?"),
    ("When are you open?", "We are open from nine to six, Monday to Saturday."),
    ("Has my part come?", "I can see that the {part} for order {order} arrives on {day}."),
    ("Who is working on it?", "{name} started on the {part} at {hour} today."),
)
_FAREWELLS = ("Thanks for calling. Ride safely!", "You're welcome, {name}. See you on {day}.")


def sample_calls(count: int = 48) -> list[RecordedCall]:
    chance, calls = random.Random(1), []
    for number in range(count):
        details = {
            "name": chance.choice(_NAMES),
            "day": chance.choice(_DAYS),
            "part": chance.choice(_PARTS),
            "price": chance.randrange(12, 140),
            "hour": chance.randrange(1, 6),
            "order": chance.randrange(100, 1000),
        }
        lines = (*chance.choice(_REQUESTS), "Thank you, bye.", chance.choice(_FAREWELLS))
        messages = tuple(
            Message(role="assistant" if place % 2 else "user", content=line.format(**details))
            for place, line in enumerate(lines)
        )
        calls.append(
            RecordedCall(id=f"call-{number}", subject=f"caller-{number}", messages=messages)
        )
    return calls
