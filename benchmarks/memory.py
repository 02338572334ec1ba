"""Peak memory with 10 clients and with 100: the same data, BERT-tiny fully tuned, every client in every round."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import run_fedvul
from benchmarks.workload import WORKLOADS, write_sample

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    devign, peaks = parser.parse_args().devign, {}
    with tempfile.TemporaryDirectory() as scratch:
        sample = Path(scratch, "sample.jsonl")
        write_sample(devign, 16, sample, clients=100)
        common = {"data.root": sample, "model.type": "transformer", "model.pretrained": WORKLOADS["tiny"].model}
        common |= {"federate.total_round_num": 2, "use_gpu": False}
        for clients in (10, 100):
            own = {"federate.client_num": clients, "outdir": Path(scratch, str(clients))}
            _, peaks[clients] = run_fedvul(common | own, interval=0.1)
            print(f"{clients:4} clients: {peaks[clients] / 1e6:,.0f} MB at peak", flush=True)
    print(f"100 clients take {peaks[100] / peaks[10] - 1:+.1%}")
