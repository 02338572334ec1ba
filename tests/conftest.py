import gc
import os
from functools import cache
from itertools import count
from pathlib import Path

import pytest

gc.set_threshold(50_000)  # by default, the collector walks the libraries' million objects again and again
# Before NumPy and SciPy load. Their threads spin after every small fit, on a core that another test could use.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def slow_but(quick, cases):
    """`cases` as parameters, of which all but the `quick` ones are left to the slow tests."""
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def integration_but(quick, cases):
    """`cases` as parameters, of which all but the `quick` ones are left to the integration tests."""
    return [
        pytest.param(
            *case if isinstance(case, tuple) else [case], marks=() if case in quick else pytest.mark.integration
        )
        for case in cases
    ]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDVUL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def cheap_runs():
    """A tenth of a small run goes to making the same corpus again, and more to guarding against a power cut."""
    from fedvul.data.readers import demo

    corpus = cache(lambda *arguments, generate=demo.generate: list(generate(*arguments)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "generate", lambda *arguments: iter(corpus(*arguments)))
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FEDVUL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets: set FEDVUL_DATA to their folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """The test models are so small that more threads only wait for each other."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a small checkpoint of the named architecture."""
    from tests.checkpoints import save_checkpoint

    @cache
    def folder(name):
        path = tmp_path_factory.mktemp(name)
        save_checkpoint(name, path)
        return str(path)

    return folder


@pytest.fixture
def detector(checkpoint):
    """Builds an untrained detector."""
    import torch

    from fedvul.config.loading import load_config
    from fedvul.scan.detector import Detector

    def build(model, scheme="none", overrides=None, device="cpu"):
        chosen = {"model.type": model, "peft.method": scheme}
        if model not in ("ngram", "bilstm"):
            chosen |= {"model.type": "transformer", "model.pretrained": checkpoint(model)}
        return Detector(load_config(chosen, overrides), ("safe", "vulnerable"), torch.device(device))

    return build


SMALL_RUN = {
    "data.type": "demo",
    "demo.functions": 20,
    "federate.client_num": 4,
    "federate.total_round_num": 3,
    "federate.process_num": 1,
    "federate.threads_per_client": 1,
    "use_gpu": False,
    "verbose": False,
    "report.html": False,
}
#: Half of that corpus, for a costly model in a test that needs it to move and not to learn.
FEW_ROWS = {"data.subsample": 0.5}


@pytest.fixture
def small_run(tmp_path):
    """Runs a few rounds on 200 synthetic functions, each time in a new folder."""
    import fedvul

    numbers = count()
    return lambda overrides=(), **options: fedvul.run(
        SMALL_RUN | {"outdir": tmp_path / f"run-{next(numbers)}"}, dict(overrides), **options
    )


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """The small run with no key changed, made once. Tests that change its folder take a copy."""
    import fedvul

    return fedvul.run(SMALL_RUN | {"outdir": tmp_path_factory.mktemp("plain") / "run"})


@pytest.fixture
def small_bert(checkpoint):
    return {"model.type": "transformer", "model.pretrained": checkpoint("bert"), "dataloader.batch_size": 32}
