"""Speech that the caller may hear, and the cache may not keep."""

from voicecache import AudioFormat, ProviderError
from voicecache.ports import Audio


class Unconfirmed(ProviderError):
    """All the audio was given and may be played, but it is not known to be fit to store."""


def padding(format: AudioFormat) -> Audio:
    """A piece that ends in an error loses its last partial frame. Let that be silence."""
    return Audio(bytes(format.rate // 50 * 2), format)
