"""Import `loopback_only` into a test module or a conftest to keep its tests off the network."""

import ipaddress
import socket

import pytest


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Services default to their vendors' clouds. Stop any attempt, and fail the test for it."""
    strays = []

    def guarded(function, host_of):
        def call(*args, **kwargs):
            host = host_of(*args)
            try:
                local = ipaddress.ip_address(host).is_loopback
            except ValueError:
                local = False
            if not local:
                strays.append(host)
                raise OSError("tests stay on loopback")
            return function(*args, **kwargs)

        return call

    lookup = guarded(socket.getaddrinfo, lambda host, *_: host)
    connect = guarded(socket.socket.connect, lambda _, address: address[0])
    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    monkeypatch.setattr(socket.socket, "connect", connect)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    yield
    assert strays == []
