"""Real servers and sites on loopback, and a wire between them that can be cut."""

import json
import multiprocessing.forkserver
import os
import socket
import sys
import threading
import time
from contextlib import chdir, suppress
from pathlib import Path

from fedvul.runtime.deployment.kits.provisioning import KitChanges, apply_changes
from tests.conftest import SMALL_RUN

# Forked from a process that has imported torch and has never used it, so that a party starts at once.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, f"{__package__}.preloaded"])

RECIPE = SMALL_RUN | {"federate.client_num": 3, "ngram.bits": 12, "verbose": True, "distribute.heartbeat": 1}
WITNESS = {"plugins": str(Path(__file__).with_name("witness.py")), "federate.method": "moon,witness"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def _command(words, folder, log, environment):
    from fedvul.cli import main

    os.chdir(folder)
    os.environ.update(environment)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["fedvul", *words]
    main()


class Party:
    """A `fedvul` command in a process of its own."""

    def __init__(self, folder, name, words):
        self.outdir, self._log = folder / name, folder / f"{name}.log"
        self._arguments = ([str(word) for word in words], folder, self._log, dict(os.environ))
        self._log.touch()
        self.start()

    def start(self):
        with chdir(Path(__file__).parents[2]):  # the fork server finds `tests` by its working folder alone
            multiprocessing.forkserver.ensure_running()
        self.process = _FORKS.Process(target=_command, args=self._arguments)
        self.process.start()

    def kill(self):
        self.process.kill()
        self.process.join()

    def status(self):
        self.process.join(120)
        assert self.process.exitcode is not None, self.log
        assert "Traceback" not in self.log, self.log
        return self.process.exitcode

    def wait_for(self, text):
        wait_until(lambda: text in self.log or not self.process.is_alive())
        assert text in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    @property
    def summary(self):
        assert self.status() == 0, self.log
        return json.loads((self.outdir / "summary.json").read_text())

    @property
    def weights(self):
        assert self.status() == 0, self.log
        return (self.outdir / "model" / "weights.safetensors").read_bytes()

    @property
    def history(self):
        return [json.loads(line) for line in (self.outdir / "metrics.jsonl").read_text().splitlines()]


class Deployment:
    """Kits for the sites `site-1` to `site-3`, each with its share of the synthetic corpus."""

    def __init__(self, folder):
        self.folder, self.kits, self.port, self.recipe = folder, folder / "kits", free_port(), dict(RECIPE)
        self.parties, self.wires = [], []
        self.provision(hosts=["127.0.0.1"], port=self.port, sites=["site-1", "site-2", "site-3"])

    def provision(self, folder=None, **wishes):
        nothing = {"hosts": [], "port": None, "sites": [], "requests": [], "revoked": [], "renew": True, "days": 30}
        apply_changes(folder or self.kits, KitChanges(**nothing | wishes))

    def server(self, keys=()):
        return self.party("server", "server", {"distribute.kit": self.kits / "server"} | dict(keys))

    def site(self, number, keys=(), name=None):
        own = {"distribute.kit": self.kits / "sites" / f"site-{number}", "distribute.data_idx": number}
        return self.party("client", name or f"site-{number}", own | dict(keys))

    def party(self, role, name, keys):
        words = (f"{key}={value}" for key, value in (self.recipe | {"outdir": name} | keys).items())
        self.parties.append(Party(self.folder, name, [role, *words]))
        return self.parties[-1]

    def wire(self):
        self.wires.append(Wire(self.port))
        return self.wires[-1]

    def hold(self, client, round):
        """Makes the witness stop that task until the returned file is deleted."""
        (flag := self.folder / f"hold-{client}-{round}").touch()
        return flag

    def tasks_begun(self):
        with suppress(FileNotFoundError):
            return sorted(tuple(map(int, line.split())) for line in (self.folder / "tasks").read_text().splitlines())
        return []

    def close(self):
        for part in (*self.parties, *self.wires):
            part.kill()


class Wire:
    """Forwards a port. While `open` is clear nothing passes and nothing is closed, as when a cable is pulled."""

    def __init__(self, target):
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.keys = {"distribute.server_port": self._listener.getsockname()[1]}
        self.open, self.uploaded, self.cut_at = threading.Event(), bytearray(), float("inf")
        self.open.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def mend(self):
        self.cut_at = float("inf")
        self.open.set()

    def kill(self):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    near.close()
                    continue
                for ends in ((near, far, self.uploaded), (far, near, bytearray())):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, seen):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                if len(self.uploaded) > self.cut_at:
                    self.open.clear()
                self.open.wait()
                seen += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
