"""`fedvul check` tries what a server or a site needs, in the order of a start, and changes no run."""

import hashlib
import json
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from rich.filesize import decimal

from fedvul.config.checks import check
from fedvul.config.idle import warn_of_idle_keys
from fedvul.config.loading import Overrides, load_config, override_pairs
from fedvul.config.resolved import Config
from fedvul.core import tensors
from fedvul.core.errors import FedvulError, InputError
from fedvul.core.progress import quiet
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.reading import is_in_use, read_status
from fedvul.results.wording import counted
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.deployment.grpc.admission import SHARING
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.kits.kit import KEY, Kit
from fedvul.runtime.deployment.kits.validity import end_in_words, expiry_warning
from fedvul.runtime.deployment.probe import Probe, probe
from fedvul.runtime.deployment.server import refuse_unfit_server
from fedvul.runtime.deployment.server_folders import unfinished_elsewhere
from fedvul.runtime.deployment.site_state import has_other_data
from fedvul.runtime.deployment.terms import REFRESH_TERMS, commit_in, terms_of
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.federation import Federation
from fedvul.runtime.identity import identity_of, refuse_changes
from fedvul.runtime.lifecycle import is_restart, outdir_of
from fedvul.runtime.offers import Offers

#: Checkpoints, journals, downloads and exports hold about so many copies of the trained tensors at a time.
_COPIES = 8
_SPARE_BYTES = 100 << 20


class Finding(NamedTuple):
    test: str
    verdict: Literal["ok", "warning", "failed", "skipped"]
    text: str


#: A test returns what it has found and any warnings, or raises.
_Found = tuple[str, list[str | None]]


def findings(kit: Path, cfg: Path | None, overrides: Overrides, client_cfg: Path | None) -> Iterator[Finding]:
    party, failed = _Party(kit, cfg, overrides, client_cfg), set[str]()

    def run(name: str, test: Callable[[], _Found], *needs: str) -> Finding:
        if lacking := [other for other in needs if other in failed]:
            failed.add(name)
            return Finding(name, "skipped", f"It needs the {lacking[0]} to pass.")
        try:
            text, warnings = test()
        except (FedvulError, OSError) as error:
            failed.add(name)
            return Finding(name, "failed", str(error))
        return Finding(name, "warning" if any(warnings) else "ok", " ".join(filter(None, [text, *warnings])))

    yield run("kit", party.test_kit)
    if failed:
        return
    yield run("dates", party.test_dates)
    yield run("config", party.test_config)
    loaded = "model" if party.is_server else "data"
    yield run(loaded, party.test_model if party.is_server else party.test_data, "config")
    yield run("folder", party.test_folder, "config")
    yield run("disk", party.test_disk, "config")
    if party.is_server:
        yield run("route", party.test_port, "config")
    else:
        yield run("route", party.test_route, "dates", "config")
        yield run("admission", party.test_admission, "route", loaded, "folder")


class _Party:
    def __init__(self, kit: Path, cfg: Path | None, overrides: Overrides, client_cfg: Path | None) -> None:
        self._kit_folder, self._cfg, self._overrides, self._client_cfg = kit, cfg, overrides, client_cfg
        self._federation: Federation | None = None
        self._experiment: Experiment | None = None
        self._terms: dict[str, str] = {}

    @property
    def is_server(self) -> bool:
        return self._kit.role == "server"

    def test_kit(self) -> _Found:
        self._kit = kit = Kit.open(self._kit_folder)
        kit.credentials()
        whose = f"the server's, and lists {counted(len(kit.roster()), 'site')}" if self.is_server else f"{kit.name}'s"
        is_open = os.name == "posix" and (kit.folder / KEY).stat().st_mode & 0o004 and kit.folder.stat().st_mode & 0o001
        return f"It is {whose}.", [f"Every user can read its {KEY}." if is_open else None]

    def test_dates(self) -> _Found:
        self._kit.refuse_if_invalid()
        own = self._kit.expiry_warning(ends := self._kit.ends())
        others = self._kit.site_ends() if self.is_server else {}
        warnings = [own, *(expiry_warning(name, other) for name, other in others.items())]
        return "" if own else f"The certificate {end_in_words(ends)}.", warnings

    def test_config(self) -> _Found:
        own = {"federate.mode": "distributed", "distribute.role": self._kit.role, "distribute.kit": self._kit.folder}
        config = self._load(keys := dict(override_pairs(self._overrides)) | own)
        check(config, may_refresh=True)
        warn_of_idle_keys(config)
        self._folder = RunFolder(outdir_of(config, self._cfg))
        if is_restart(config, self._folder):
            config = self._load(keys | {"outdir": self._folder.path})
        self._config = config.with_values({"outdir": str(self._folder.path.resolve())})
        self._endpoint = Endpoint.of(config.distribute)
        if self.is_server:
            refuse_unfit_server(config, self._endpoint)
        rounds = counted(config.federate.total_round_num, "round")
        return f"It trains {config.model.type} by {' + '.join(config.federate.method)}, for {rounds}.", []

    def test_model(self) -> _Found:
        if not self._config.federate.total_round_num:
            return "A refresh needs none.", []
        classes = self._config.make_problem().agreed_classes()
        self._federation = Federation(self._config, classes, torch.device("cpu"))
        return f"It loads. {_fingerprint(terms_of(self._federation))}", []

    def test_data(self) -> _Found:
        """The model stays on the processor, since a running site may need all of its GPU."""
        if not self._config.federate.total_round_num:
            Offers(self._config).of_site()
            self._terms = REFRESH_TERMS
            return "Its fixes can be read.", []
        if self._config.distribute.data_idx < 1:
            self._config.make_problem().agreed_classes()
        self._experiment = experiment = Experiment(self._config, torch.device("cpu"))
        self._federation, self._terms = experiment.federation, terms_of(experiment.federation)
        share = experiment.shares[1]
        sizes = f"{len(share.train):,} training, {len(share.val):,} validation and {len(share.test):,} test"
        return f"It has {sizes} {self._federation.unit}. {_fingerprint(self._terms)}", [
            *(experiment.audit_warnings or ())
        ]

    def test_folder(self) -> _Found:
        folder = self._folder
        warnings = [unfinished_elsewhere(folder, self._kit)] if self.is_server else []
        if not is_restart(self._config, folder):
            folder.refuse_if_used()
            fresh = "a new run would begin" if self.is_server else "the site would begin with no state"
            return f"{folder.path.resolve()} holds no run, so {fresh}.", warnings
        if self._experiment:
            has_other_data(self._experiment, folder)
        elif self._federation:
            refuse_changes(Checkpoint(folder.checkpoint).identity, identity_of(self._federation, {}))
        if not is_in_use(folder):
            return f"{folder.path.resolve()} holds a run. A start would resume it.", warnings
        stalled = [f"{site.name} is stalled." for site in read_status(folder.path).sites if site.state == "stalled"]
        return f"{folder.path.resolve()} holds a run. A process is working in it.", [*warnings, *stalled]

    def test_disk(self) -> _Found:
        path = self._folder.path.resolve()
        nearest = next(place for place in (path, *path.parents) if place.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(f"Cannot write in {nearest}: {error.strerror}. Choose another outdir.") from error
        model = max(tensors.size_in_bytes(one.initial) for one in self._federation.stages) if self._federation else 0
        needed = _SPARE_BYTES + model * (_COPIES + (2 * len(self._kit.roster()) if self.is_server else 0))
        free = shutil.disk_usage(nearest).free
        text = f"{decimal(free)} is free in {nearest}, and the run needs about {decimal(needed)}."
        if free < needed:
            raise InputError(f"{text} Free some space, or choose another outdir.")
        return text, []

    def test_port(self) -> _Found:
        endpoint = self._endpoint
        warnings = [_unknown_host(host) for host in self._kit.hosts]
        if is_in_use(self._folder):
            return f"The running server has port {endpoint.port}.", warnings
        host = "" if endpoint.host == "::" else endpoint.host
        try:
            socket.create_server(
                (host, endpoint.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            ).close()
        except OSError as error:
            raise InputError(f"Cannot listen on {endpoint} ({error.strerror}). Is another server running?") from error
        return f"Port {endpoint.port} is free. Only a site's check can test the way to it.", warnings

    def test_route(self) -> _Found:
        with quiet():
            commit = commit_in(self._federation.config) if self._federation else ""
            self._probe: Probe = probe(self._endpoint, self._folder, self._terms, commit)
        return f"The server answers at {self._endpoint}, over mutual TLS.", [*self._probe.warnings]

    def test_admission(self) -> _Found:
        if self._probe.refusal:
            raise InputError(f"The server would refuse this site: {self._probe.refusal}.")
        if not self._probe.is_connected:
            return "The config agrees with the server's, and the site would be let in.", []
        if not is_in_use(self._folder):
            raise InputError(
                "A process with this kit is connected from another folder, so this would be a second copy."
            )
        return "The config agrees with the server's, and the running site is connected.", []

    def _load(self, keys: dict[str, object]) -> Config:
        return load_config(self._cfg, keys, self._client_cfg)


def _fingerprint(terms: dict[str, str]) -> str:
    """Operators can compare this before any server runs."""
    agreed = json.dumps({name: term for name, term in terms.items() if name != SHARING}, sort_keys=True)
    return f"The agreed config has the fingerprint {hashlib.sha256(agreed.encode()).hexdigest()[:12]}."


def _unknown_host(host: str) -> str | None:
    try:
        socket.getaddrinfo(host, None)
    except OSError:
        return f"This machine cannot look up {host}, which the sites' kits name."
    return None
