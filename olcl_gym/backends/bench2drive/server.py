"""A CARLA server: one that we launch on free ports, or one that is already running."""

import socket
import time
from pathlib import Path

from olcl_gym.backends.bench2drive.processes import Child, ProcessError
from olcl_gym.errors import SettingsError

# Below the range that Linux hands out to outgoing connections. In a block, the first port marks it as
# taken, the next three are CARLA's, and the traffic manager takes the first free one of the rest.
PORT_BLOCKS = range(20000, 32000, 50)
_PORTS_USED = 5


def reserve_ports() -> socket.socket:
    """A socket bound to the first port of a free block.

    It keeps other envs off the block for the minute in which CARLA has yet to open its ports.
    """
    for first in PORT_BLOCKS:
        sockets = [socket.socket() for _ in range(_PORTS_USED)]
        try:
            for port, probe in enumerate(sockets, first):
                probe.bind(("127.0.0.1", port))
            return sockets.pop(0)
        except OSError:
            continue
        finally:
            for probe in sockets:
                probe.close()
    raise ProcessError(f"No free ports between {PORT_BLOCKS.start} and {PORT_BLOCKS.stop}.")


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError:
        return False
    return True


class Server:
    """Launches `carla_root`'s server when it is needed, unless `address` names a running one."""

    def __init__(self, carla_root: Path, address: str | None, gpu: int, logs: Path, timeout: float) -> None:
        self._launcher = None if address else carla_root / "CarlaUE4.sh"
        self._gpu, self._logs, self._timeout = gpu, logs, timeout
        self._address = parse_address(address) if address else None
        self.host, self.port, self.traffic_manager_port = "", 0, 0  # until it has started
        self._child: Child | None = None
        self._reservation: socket.socket | None = None

    def start(self) -> None:
        """Return once the server is listening. One that we launched and that has died is replaced."""
        if self._child and not self._child.running:
            self.stop()
        if self._reservation is None:
            self._reservation = reserve_ports()
            first: int = self._reservation.getsockname()[1]
            self.host, self.port = self._address or ("127.0.0.1", first + 1)
            self.traffic_manager_port = first + _PORTS_USED - 1
        if self._launcher and self._child is None:
            self._launch(self._launcher)
        self.check()

    def _launch(self, launcher: Path) -> None:
        flags = [
            "-RenderOffScreen",
            "-nosound",
            f"-carla-rpc-port={self.port}",
            f"-graphicsadapter={self._gpu}",
        ]
        self._child = Child("CARLA", [launcher, *flags], self._logs / f"carla_{self.port}.log")
        deadline = time.monotonic() + self._timeout
        while not is_listening(self.host, self.port):
            if not self._child.running:
                raise self._child.failure("ended at start-up; it needs a GPU that `vulkaninfo` lists")
            if time.monotonic() > deadline:
                raise self._child.failure(f"did not open port {self.port} within {self._timeout:g} s")
            time.sleep(0.05)

    def check(self) -> None:
        """Raise if the server has gone: the evaluator itself would wait for it."""
        if self._child and not self._child.running:
            raise self._child.failure("crashed")
        if self._address and not is_listening(self.host, self.port):
            raise ProcessError(f"No CARLA server is listening at {self.host}:{self.port}.")

    def stop(self) -> None:
        """End the server if we launched it."""
        if self._child:
            self._child.stop()
        if self._reservation:
            self._reservation.close()
        self._child = self._reservation = None


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise SettingsError(f"The server's address must look like localhost:2000, not {address!r}.")
    return host, int(port)
