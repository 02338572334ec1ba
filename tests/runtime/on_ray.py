"""What the tests do on Ray. They run it through benchmarks/loopback-only."""

import json
import os
import sys
import time
from pathlib import Path

import psutil

import fedvul
from fedvul.core import pool
from fedvul.runtime.simulation.ray_session import ray_session


def two_nodes(cases):
    from ray.cluster_utils import Cluster

    pool.QUIET_INTERVAL = 0.05  # so that the wait for the first actor is long enough to be spoken of
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
    keys = {"federate.mode": "ray", "ray.address": cluster.address, "federate.process_num": 2}
    try:
        runs = [fedvul.run(case, keys | {"outdir": f"ray-{number}"}) for number, case in enumerate(cases)]
        try:
            fedvul.run(cases[0], keys | {"ray.gpus_per_actor": 0.5, "outdir": "gpu"})
        except fedvul.InputError as error:
            refusal = str(error)
    finally:
        cluster.shutdown()
    hashes = [[run.model_sha256, [line.get("heard") for line in run.history]] for run in runs]
    return {"runs": hashes, "refusal": refusal}


def private(_):
    outer_home = os.environ["HOME"]
    if [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]:
        # Only where there is no way out in any case: now fedvul's own settings are all that there is.
        del os.environ["RAY_USAGE_STATS_ENABLED"], os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
    with ray_session(""):
        parts = psutil.Process().children(recursive=True)
        links = [link for part in parts for link in part.net_connections() if link.status == "LISTEN"]
        homes = [
            (env["RAY_USAGE_STATS_ENABLED"], env["HOME"]) for env in (part.environ() for part in parts) if "HOME" in env
        ]
        settings = {
            (off, home != outer_home and Path(home, "ray_bootstrap_config.yaml").exists()) for off, home in homes
        }
    return {
        "listening": sorted({link.laddr.ip.removeprefix("::ffff:") for link in links}),
        "settings": sorted(settings),
    }


def study_on_gpus(jobs):
    """Ray takes the machine's word for its four GPUs, and nothing is run on them."""
    import torch

    from fedvul.config.sections import RaySettings, RunSettings
    from fedvul.study.workers import ray_workers

    def seen(_):
        time.sleep(1)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    torch.cuda.device_count = lambda: 4
    with ray_workers(RaySettings(cpus_per_actor=0.25), RunSettings(device="2,3"), jobs, 1, Path()) as workers:
        cards, deadline = set(), time.monotonic() + 90
        while len(cards) < jobs and time.monotonic() < deadline:  # One actor may start long before the other.
            cards |= {card for _, card in workers.map(seen, range(jobs), lambda _: None)}
        return {"cards": sorted(cards), "size": workers.size}


if __name__ == "__main__":
    print(
        json.dumps(
            {one.__name__: one for one in (two_nodes, private, study_on_gpus)}[sys.argv[1]](json.loads(sys.argv[2]))
        )
    )
