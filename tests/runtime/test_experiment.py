import numpy as np

from fedvul.config.loading import load_config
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
