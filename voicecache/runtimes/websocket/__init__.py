"""Conversations over a WebSocket: text in; audio, marks and numbered clears out.

`handle` serves a whole call on aiohttp. `WebSocketSink` is the audio half, for any other server.
"""

from voicecache.runtimes.websocket._call import WebSocketCall, handle, presented_key
from voicecache.runtimes.websocket._sink import WebSocketSink

__all__ = ["WebSocketCall", "WebSocketSink", "handle", "presented_key"]
