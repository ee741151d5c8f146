"""Where to go on in a reply's text, after a failure or a change of voice."""

import unicodedata


def unsaid(text: str, said: str) -> str:
    """What follows `said`, which is the start of `text` apart from spacing and normal form."""
    text, at = unicodedata.normalize("NFC", text), 0
    for character in unicodedata.normalize("NFC", "".join(said.split())):
        at = text.find(character, at) + 1 or at
    return text[at:]
