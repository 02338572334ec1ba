import pytest

from fedvul.study.tuning import tune

SPACE = """\
train.optimizer.lr:
  type: float
  lower: 1e-3
  upper: 0.2
  log: True
train.optimizer.weight_decay:
  type: cate
  choices: [0.0, 0.05]
"""
TOY = {"data.type": "toy", "early_stop.patience": 0, "federate.total_round_num": 4, "hpo.init_cand_num": 4}
TOY |= {"federate.process_num": 1, "use_gpu": False, "verbose": False, "report.html": False}


@pytest.fixture(scope="session")
def tune_in():
    """Searches on the toy regression, into a folder."""

    def search(folder, keys=(), space=SPACE):
        (file := folder.with_suffix(".yaml")).write_bytes(space if isinstance(space, bytes) else space.encode())
        return tune(TOY | {"hpo.ss": file, "hpo.working_folder": folder}, dict(keys))

    return search
