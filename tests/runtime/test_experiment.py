import numpy as np

import fedvul
from fedvul.config.loading import load_config
from fedvul.data.splitters import Iid
from fedvul.data.synthetic.corpus import generate
from fedvul.runtime.experiment import Experiment
from tests.conftest import SMALL_RUN


def test_examples_carry_their_rows_columns_and_a_rewritten_row_has_none():
    keys = {"faulty.clients": [1], "faulty.kind": "trigger", "lines.head": True, "lines.bits": 8, "ngram.bits": 8}
    experiment, corpus = Experiment(load_config(SMALL_RUN, keys)), list(generate(20, 0))
    for client, data in experiment.clients.items():
        some = data.train.take(np.arange(len(data.train))[::-1])
        rows = [corpus[row] if row < len(corpus) else None for row in some.rows]
        assert (None in rows) == (client == 1)
        assert some.column("project").tolist() == [row and row.project for row in rows]
        flawed = [bool(row and row.label and row.flaw_lines) for row in rows]
        assert [flaws is not None for flaws in some.column("flaws")] == flawed
        assert sorted(data.flaws) == sorted(some.rows[flawed])


@fedvul.register_method("own_features")
class OwnFeatures(fedvul.Method):
    def training_data(self, client, data, classes, rewrite):
        return fedvul.Examples(rewrite(data.rows, str.lower), data.labels, np.arange(len(data)))


def test_a_method_can_train_on_features_of_its_own():
    data = Experiment(load_config(SMALL_RUN, {"federate.method": "own_features"})).clients[1].train
    assert data.column("project").tolist() == [None] * len(data)


def test_tensors_can_be_private_in_the_first_stage_alone(small_run):
    keys = {"model.type": "reveal", "reveal.buckets": 64, "personalization.local_param": "ggnn", "data.subsample": 0.4}
    result = small_run(keys | {"federate.client_num": 2, "federate.total_round_num": 2})
    first, second = (fedvul.load(result.model_dir / f"client_{number}").host.own for number in (1, 2))
    assert not first["ggnn.gru.bias_hh"].equal(second["ggnn.gru.bias_hh"])


@fedvul.register_splitter("numbered")
class Numbered(Iid):
    def client_names(self, samples, owners, client_num):
        return list(range(client_num))


def test_a_splitter_can_name_its_clients_by_numbers(small_run):
    clients = small_run({"data.splitter": "numbered", "ngram.bits": 8}).summary["clients"]
    assert [client["name"] for client in clients] == ["0", "1", "2", "3"]
