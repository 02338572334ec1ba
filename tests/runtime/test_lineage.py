"""A card claims no more than the models that it descends from allow."""

import hashlib

import pytest

import fedvul
from fedvul.cli.tables import print_result
from fedvul.results.guarantee import Guarantee, guarantee_of
from tests.handlers.test_pair_ranking import fixes, run
from tests.results.report.reading import sound_page
from tests.runtime.test_starting_model import SMALL, card, start

ONE_ROUND = {"federate.total_round_num": 1, "federate.client_num": 2}
OVERLAP = "but an earlier model may have been trained on these test rows"


@pytest.mark.parametrize(
    ("holders", "earlier_runs", "expected"), [("same", 1, (8, 1e-5)), ("moved", 1, (10, 2e-5)), ("same", 0, (10, 2e-5))]
)
def test_the_spending_of_a_member_who_left_still_counts(holders, earlier_runs, expected):
    ledger = {"method": "dpsgd", "unit": "row", "epsilon_spent": 2, "delta": 1e-5, "noise_from": "the operating system"}
    ledger["earlier"] = [{"method": "dpsgd"}] * earlier_runs
    before = Guarantee(unit="row", epsilon=8, delta=1e-5, simulated=False, holders="same")
    found = guarantee_of([ledger], [None, before], holders)
    assert (found.epsilon, found.delta) == expected


def test_rows_that_moved_between_clients_pay_for_both_and_the_terminal_agrees(small_run, capsys):
    keys = SMALL | ONE_ROUND | {"federate.method": "dpsgd", "dpsgd.epsilon": 1}
    keys |= start(small_run(keys | {"client_2.dpsgd.epsilon": 8}).outdir) | {"dpsgd.epsilon": 2}
    result = small_run(keys | {"federate.client_num": 1})
    assert card(result.model_dir)["privacy"]["epsilon"] == pytest.approx(10, abs=0.05)
    print_result(result)
    stated = f"epsilon {card(result.model_dir)['privacy']['epsilon']:.3g} at delta 2e-05"
    for text in (capsys.readouterr().out, (result.model_dir / "README.md").read_text(), sound_page(result.outdir).text):
        assert stated in text


def test_a_fold_whose_projects_changed_warns_in_the_verdict(tmp_path):
    def rows(*sizes):
        return [row | {"project": f"p{n}"} for n, size in enumerate(sizes) for row in fixes(size, seed=n)]

    keys = ONE_ROUND | {"data.split_by": "stable", "data.folds": 3, "data.fold": 2}
    first = run(tmp_path, "first", keys, rows(30, 20, 10))
    same = run(tmp_path, "same", keys | start(first.outdir), rows(32, 22, 12))
    changed = run(tmp_path, "changed", keys | start(first.outdir), rows(30, 20, 25))
    assert [card(one.model_dir)["split"]["tested_projects"] for one in (first, changed)] == [["p1"], ["p2"]]
    for result, warns in ((same, False), (changed, True)):
        for text in ((result.model_dir / "README.md").read_text(), sound_page(result.outdir).text):
            assert (OVERLAP in text, "the figures are too high" in text) == (warns, warns)
    whole = run(tmp_path, "whole", ONE_ROUND | {"data.split_by": "stable"} | start(first.outdir), rows(30, 20, 10))
    assert whole.summary["against_length"]["may_overlap"]


def test_one_name_and_every_method_stand_in_the_terminal_the_card_and_the_lineage(tmp_path, capsys):
    first = run(tmp_path, "first", ONE_ROUND | {"pairs.weight": 1, "model.type": "offset"})
    name = hashlib.sha256((first.model_dir / "weights.safetensors").read_bytes()).hexdigest()[:12]
    print_result(first)
    assert f"as model {name} to" in capsys.readouterr().out
    own = (first.model_dir / "README.md").read_text()
    assert f"`{name}`" in own and "Trained by `fedavg + pairs`" in own
    keys = {"data.root": tmp_path / "fixes.jsonl", "report.html": False, "federate.process_num": 1}
    keys |= ONE_ROUND | start(first.outdir)
    second = fedvul.run(keys, {"outdir": tmp_path / "second"})
    assert f"model `{name}`, trained by `fedavg + pairs`" in (second.model_dir / "README.md").read_text()
    with pytest.raises(fedvul.InputError, match=r"config: data\.task is cwe here and binary there\. Unset"):
        fedvul.run(keys, {"outdir": tmp_path / "third", "data.task": "cwe", "cwe.min_count": 1})
