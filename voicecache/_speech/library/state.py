"""What calls need of the library."""

from voicecache._fills.core import Core
from voicecache._model.background import Shared
from voicecache._speech.audio.clip import Clip
from voicecache._speech.library.pin_store import PinStore
from voicecache._speech.library.usage import UsageCounts
from voicecache.ports import Key


class LibraryState:
    def __init__(self, core: Core) -> None:
        self.pins = PinStore(core)
        self.usage = UsageCounts(core)
        #: Recordings that are being converted for a voice.
        self.converting: Shared[Key, Clip | None] = Shared(core.background)
