"""The rules of a call, written once for the controller, Pipecat and LiveKit.

A host owns interruption and playback. It turns its own events into calls on `Call` and `Reply`.
"""
