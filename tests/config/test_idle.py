from fnmatch import filter as matching
from typing import get_args

import pytest

import fedvul
from fedvul.config.idle import READ_WITH, idle_keys
from fedvul.config.keys import catalogue
from fedvul.config.loading import load_config
from fedvul.handlers.method import METHODS


@pytest.mark.parametrize(
    ("key", "value", "beside", "used_by"),
    [
        ("secure.min_clients", 3, {}, {"federate.use_ss": True}),
        ("secure.min_clients", 3, {}, {"federate.method": "fedprox,masking"}),
        ("aggregator.byzantine_node_num", 1, {}, {"aggregator.robust_rule": "krum"}),
        ("train.optimizer.eps", 0.1, {"train.optimizer.type": "SGD"}, {"client_2.train.optimizer.type": "Adam"}),
        ("client_2.personalization.K", 2, {"federate.method": "ditto"}, {"federate.method": "pfedme"}),
        ("asyn.time_budget", 5, {"asyn.use": True}, {"asyn.aggregator": "time_up"}),
        ("finetune.optimizer.lr", 0.1, {}, {"finetune.before_eval": True}),
    ],
)
def test_a_key_is_idle_until_something_reads_it(key, value, beside, used_by):
    assert list(idle_keys(load_config(beside | {key: value}))) == [key.removeprefix("client_2.")]
    assert not idle_keys(load_config(beside | {key: value} | used_by))


@fedvul.register_method("idle_personal")
class OwnPersonal(fedvul.Personal):
    """Inherits the section `personalization`."""


def test_a_users_plugin_may_read_any_key_of_a_section_that_it_asks_for():
    keys = {"federate.method": "idle_personal", "personalization.lr": 0.1, "secure.min_clients": 3}
    assert list(idle_keys(load_config(keys))) == ["secure.min_clients"]


def test_a_saved_config_sets_nothing_by_giving_every_key():
    assert not idle_keys(load_config(load_config({"train.optimizer.type": "SGD"}).as_node()))


def test_a_run_says_what_would_put_the_key_to_use(small_run, caplog):
    small_run({"secure.min_clients": 3, "federate.total_round_num": 1})
    assert caplog.text.count("secure.min_clients has no effect without federate.method masking or ckks.") == 1


def test_the_conditions_name_keys_and_values_that_exist():
    keys = catalogue()
    for pattern, condition in READ_WITH.items():
        assert matching(keys, pattern), pattern
        for key, values in condition.items():
            choices = get_args(keys[key].type)
            known = METHODS.entries() if key == "federate.method" else get_args(choices[0]) or choices if values else ()
            assert set(values) <= set(known), key
