"""Parties that start in a fresh interpreter: those of an earlier release, and those in a network namespace."""

import os
import sys

from tests.runtime.parties import _FORKS, Party


def _execute(command, folder, log, environment):
    os.chdir(folder)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.execvpe(command[0], command, environment)


class FreshParty(Party):
    """It runs the package in `source`, after the words of `prefix`. Both can be changed before a restart."""

    def __init__(self, deployment, name, keys, source, prefix=()):
        self.source, self.prefix = source, prefix
        if name == "server":
            role, own = "server", {"distribute.kit": deployment.kits / "server"}
        else:
            role, own = "client", {"distribute.kit": deployment.kits / "sites" / name, "distribute.data_idx": name[-1]}
        words = (f"{key}={value}" for key, value in (deployment.recipe | {"outdir": name} | own | keys).items())
        super().__init__(deployment.folder, name, [role, *words])
        deployment.parties.append(self)

    def start(self):
        words, folder, log, environment = self._arguments
        command = [*self.prefix, sys.executable, "-m", "fedvul", *words]
        arguments = (command, folder, log, environment | {"PYTHONPATH": str(self.source)})
        self.process = _FORKS.Process(target=_execute, args=arguments)
        self.process.start()
