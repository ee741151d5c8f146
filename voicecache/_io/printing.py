"""Users' text on a terminal."""

import re

# Controls, line separators and changes of direction. Joiners and wide spaces are part of writing.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With escapes for whatever could move the cursor or forge a line."""
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], text)
