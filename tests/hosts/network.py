"""Several hosts on one machine, as network namespaces on a bridge that leads nowhere else."""

import ctypes
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

ADDRESSES = {"office": "10.77.0.1", "a": "10.77.0.2", "b": "10.77.0.3"}
_CLONE_NEWNET = 0x40000000


def _enter(descriptor):
    assert ctypes.CDLL(None).setns(descriptor, _CLONE_NEWNET) == 0


class Network(ExitStack):
    """While it is entered, this thread and what it starts are on the host `office`."""

    def __enter__(self):
        self._outside = self.enter_context(Path("/proc/self/ns/net").open())
        for host in ADDRESSES:
            subprocess.run(["ip", "netns", "add", self._name(host)], check=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", self._name(host)])
            self._ip(host, "link set lo up")
        self._ip("office", "link add eth0 type bridge")
        for host, address in ADDRESSES.items():
            if host != "office":
                peer = f"peer name eth0 netns {self._name(host)}"
                self._ip("office", f"link add to-{host} up master eth0 type veth {peer}")
            self._ip(host, f"address add {address}/24 dev eth0")
            self._ip(host, "link set eth0 up")
        with Path("/run/netns", self._name("office")).open() as office:
            _enter(office.fileno())
        self.callback(self.leave)
        return self

    def leave(self):
        _enter(self._outside.fileno())

    def connect(self, host, is_connected):
        """Packets of a host that is cut off just vanish: no connection is reset."""
        self._ip("office", f"link set to-{host} {'master eth0' if is_connected else 'nomaster'}")

    @contextmanager
    def running(self, host, *words, env=None, **options):
        line = ["ip", "netns", "exec", self._name(host), *map(str, words)]
        env = os.environ | (env or {})
        with subprocess.Popen(line, env=env, start_new_session=True, **options) as process:
            try:
                yield process
            finally:
                self.kill(process)

    def kill(self, process):
        with suppress(psutil.NoSuchProcess):
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(ProcessLookupError):
                    os.kill(each.pid, signal.SIGKILL)

    def _ip(self, host, words):
        subprocess.run(["ip", "-n", self._name(host), *words.split()], check=True)

    def _name(self, host):
        return f"shapehd-{os.getpid()}-{host}"
