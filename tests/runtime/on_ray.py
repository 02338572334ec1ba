"""What the tests do on Ray. They run it through benchmarks/loopback-only."""

import json
import os
import sys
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


if __name__ == "__main__":
    print(json.dumps({"two_nodes": two_nodes, "private": private}[sys.argv[1]](json.loads(sys.argv[2]))))
