"""A plug-in that notes every task, and stops or kills its process where a file in the working folder says so."""

import os
import signal
import time
from pathlib import Path

import fedvul
from fedvul import events
from fedvul.handlers.protocol.messages import Outcome


def die_if_told(flag):
    if Path(flag).exists():
        Path(flag).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


@fedvul.register_method("witness")
class Witness(fedvul.Method):
    content_with_mean = True

    @fedvul.on(events.TaskReceived)
    def note_task(self, event):
        task = (event.client.address, event.client.round)
        with Path("tasks").open("a") as file:
            print(*task, file=file)
        die_if_told("kill-{}-{}".format(*task))
        while Path("hold-{}-{}".format(*task)).exists():
            time.sleep(0.01)

    @fedvul.on(Outcome, order=-1)
    def die_before_the_model(self, event):
        die_if_told(f"kill-at-outcome-{event.worker.address}")

    @fedvul.on(events.UpdateReceived)
    def die_mid_round(self, event):
        die_if_told(f"kill-server-{event.server.round}-{event.update.task.slot}")

    @fedvul.on(events.TaskReceived)
    def work_slowly(self, event):
        """Scores a few examples now and then, for as many seconds as the file says."""
        if (flag := Path(f"slow-{event.client.address}-{event.client.round}")).exists():
            for _ in range(2 * int(flag.read_text())):
                event.client.host.infer(event.client.data.val)
                time.sleep(0.5)
