"""A site's training alone keeps its recipe, and nothing that needs other parties."""

import pytest

from fedvul.config.loading import load_config
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.deployment.alone import train_alone
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.starting_model import StartingModel
from tests.conftest import FEW_ROWS, SMALL_RUN, integration_but
from tests.runtime.test_starting_model import V1

SITE = {"federate.mode": "distributed", "distribute.role": "client", "federate.client_num": 1}
HIDDEN = {"federate.method": "dpsgd,masking,fedadam"}
REVEAL = {"model.type": "reveal", "data.representation": "cpg"}
LINES = {"lines.head": True, "lines.bits": 8}
#: Each case has a site's keys, and the keys of the run that training alone must equal.
CASES = {
    "noise, masks and a server optimiser": (HIDDEN, {"federate.method": "fedadam"}),
    "companions": ({"compress.dtype": "int8", "aggregator.robust_rule": "median", "prune.rate": 0.5} | LINES, LINES),
    "personal": ({"federate.method": "ditto", "personalization.local_param": "bias", "finetune.before_eval": True}, {}),
    "asynchronous": ({"asyn.use": True, "federate.round_deadline": 1e-6, "federate.method": "fedprox"}, {}),
    "secret sharing": ({"federate.use_ss": True, "federate.sample_client_rate": 0.5}, {}),
    "stages": (REVEAL | {"federate.method": "scaffold"}, REVEAL),
    "its own section": ({"client_2.train.optimizer.lr": 0.2}, {"train.optimizer.lr": 0.2}),
}


@pytest.mark.parametrize("case", integration_but(["companions", "personal"], CASES))
def test_training_alone_is_a_run_of_one_client(small_run, tmp_path, case):
    keys, plain = CASES[case]
    site = Experiment(load_config(SMALL_RUN | FEW_ROWS | SITE, keys))
    train_alone(site, 2, 2, folder := RunFolder(tmp_path / "alone"))
    expected = small_run(FEW_ROWS | plain | {"federate.client_num": 1, "federate.total_round_num": 2})
    assert folder.read_summary().model_sha256 == expected.model_sha256


def test_training_alone_starts_only_from_what_the_site_could_have_without_joining(small_run, tmp_path):
    public = small_run(keys := FEW_ROWS | {"ngram.bits": 10, "federate.client_num": 1, "federate.total_round_num": 1})
    deployed = StartingModel.read(V1 / "deployment" / "finished" / "server")
    heir, unfit = StartingModel.read(public.outdir), StartingModel.read(V1 / "models" / "line-head")
    heir.about.lineage = deployed.lineage
    site = Experiment(load_config(SMALL_RUN | SITE, keys))
    cases = {"scratch": [heir, unfit], "public": [heir, StartingModel.read(public.outdir)]}
    expected = {"scratch": public, "public": small_run(keys | {"federate.restore_from": public.outdir})}
    for name, starts in cases.items():
        train_alone(site, 1, 1, folder := RunFolder(tmp_path / name), starts)
        assert folder.read_summary().model_sha256 == expected[name].model_sha256
