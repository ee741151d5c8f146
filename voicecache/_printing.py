"""Users' text on a terminal."""


def printable(text: str) -> str:
    """With escapes for control characters, which could move the cursor or forge a line."""
    return "".join(it if it.isprintable() else repr(it)[1:-1] for it in text)
