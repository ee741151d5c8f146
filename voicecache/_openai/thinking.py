"""Reasoning that a model writes into its reply, in tags ahead of the answer."""

_NAMES = ("think", "thinking", "thought", "reasoning")
_CLOSERS = {f"<{name}>": f"</{name}>" for name in _NAMES}


class ThinkingFilter:
    """Passes on the answer alone, however the text is chunked.

    Only tags at the start count, so an answer that mentions one loses nothing.
    """

    def __init__(self) -> None:
        self._held = ""
        self._closer = ""
        self._answering = False

    def feed(self, text: str) -> str:
        if self._answering:
            return text
        text, self._held = self._held + text, ""
        while True:
            if self._closer:
                _, closed, after = text.partition(self._closer)
                if not closed:
                    self._held = text[-len(self._closer) :]
                    return ""
                text, self._closer = after, ""
            text = text.lstrip()
            opener = next((tag for tag in _CLOSERS if text.startswith(tag)), None)
            if opener is None:
                break
            self._closer = _CLOSERS[opener]
        if any(tag.startswith(text) for tag in _CLOSERS):
            self._held = text
            return ""
        self._answering = True
        return text


def answer_in(text: str) -> str | None:
    """The answer in a whole reply, or None if it cannot be told from the reasoning.

    Some prompt templates end with the opening tag, so the reply holds only the closing one.
    """
    answer = ThinkingFilter().feed(text)
    return None if any(closer in answer for closer in _CLOSERS.values()) else answer
