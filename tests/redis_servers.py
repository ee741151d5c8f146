"""Real Redis servers on free loopback ports.

`redis_url` and `cluster_url` are emptied for each test and shared by the session. `redis_server`
is a test's own, to kill, pause or restart.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Redis did not reach the expected state"
        time.sleep(0.01)


class RedisServer:
    """A server process, with `url`, `port` and a blocking `client`. Use it in `with`."""

    def __init__(self, folder, *options, cluster=False):
        assert shutil.which(PROGRAM), f"{PROGRAM} is not on PATH; `make test` installs it"
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.options = options
        self.cluster = cluster

    def __enter__(self):
        for _ in range(5):  # another process may take a port between its choice and its use
            self.port, self.bus_port = free_port(), free_port()
            self.url = f"redis://127.0.0.1:{self.port}"
            self.client = redis.Redis(
                "127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0), socket_timeout=30
            )
            if self.start():
                return self
        raise AssertionError((self.folder / "log").read_text())

    def __exit__(self, *exc_info):
        self.kill()

    def start(self):
        """Start, or start again on the same port. False if the server gave up."""
        command = [PROGRAM, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += ["--logfile", "log", "--repl-diskless-sync-delay", "0"]
        if self.cluster:
            command += ["--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]
        self.process = subprocess.Popen([*command, *self.options], cwd=self.folder)
        wait_for(lambda: self.process.poll() is not None or self._answers())
        return self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def cluster_command(self, *words):
        return self.client.execute_command("CLUSTER", *words)

    def _answers(self):
        try:
            return self.client.info("server")["process_id"] == self.process.pid
        except (redis.RedisError, OSError):
            return False


class RedisCluster:
    """Three primaries in `nodes`, and a `url`. Use it in `with`."""

    def __init__(self, folder, *options):
        self._folder = Path(folder)
        self._options = options

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self.nodes = [self._node(f"node-{number}") for number in range(3)]
            for number, node in enumerate(self.nodes):
                first, last = 16384 * number // 3, 16384 * (number + 1) // 3 - 1
                node.cluster_command("ADDSLOTSRANGE", first, last)
                node.cluster_command("SET-CONFIG-EPOCH", number + 1)
            for node in self.nodes[1:]:
                self._introduce(node)
            wait_for(lambda: all(map(_is_ready, self.nodes)))
            self.url = f"redis+cluster://127.0.0.1:{self.nodes[0].port}"
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def add_replica(self, primary):
        replica = self._node(f"replica-of-{primary.port}")
        self._introduce(replica)
        identity = primary.cluster_command("MYID")
        wait_for(lambda: identity in replica.cluster_command("NODES"))
        replica.cluster_command("REPLICATE", identity)
        wait_for(lambda: replica.client.info("replication").get("master_link_status") == "up")
        return replica

    def _node(self, name):
        server = RedisServer(self._folder / name, *self._options, cluster=True)
        return self._stack.enter_context(server)

    def _introduce(self, node):
        for other in self.nodes:
            if other is not node:
                node.cluster_command("MEET", "127.0.0.1", other.port, other.bus_port)


def _is_ready(node):
    info = node.cluster_command("INFO")
    return b"cluster_state:ok" in info and b"cluster_slots_ok:16384" in info


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def session_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def session_cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def redis_url(session_redis):
    session_redis.client.flushall()
    return session_redis.url


@pytest.fixture
def cluster_url(session_cluster):
    for node in session_cluster.nodes:
        node.client.flushall()
    return session_cluster.url
