"""What every route goes through: the key, the limits and the drain."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from voicecache._config import Config
from voicecache._gateway.principals import Directory, Principal
from voicecache._gateway.problems import Problem


class AdmissionControl:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.directory = Directory(config.principals)
        self.open = 0
        self.draining = asyncio.Event()
        self.empty = asyncio.Event()
        self.empty.set()

    @contextmanager
    def admit(self, request: web.Request) -> Iterator[Principal]:
        principal = self.directory.authenticate(request)
        with principal.slot(), self.slot():
            yield principal

    @contextmanager
    def slot(self) -> Iterator[None]:
        if self.draining.is_set():
            raise Problem(503, "draining", "this gateway is shutting down")
        if self.open >= self.config.concurrency:
            raise Problem(503, "overloaded", "this gateway is full")
        self.open += 1
        self.empty.clear()
        try:
            yield
        finally:
            self.open -= 1
            if not self.open:
                self.empty.set()
