import math

import pytest
import yaml
from yacs.config import CfgNode

from fedvul import InputError
from fedvul.config.keys import catalogue
from fedvul.config.loading import load_config
from fedvul.config.resolved import Config
from fedvul.core.fields import Bounds
from fedvul.core.validation import coerce


@pytest.mark.parametrize(
    ("key", "written", "value"),
    [
        ("train.optimizer.lr", "1", 1.0),
        ("train.optimizer.lr", "1e-5", 1e-5),
        ("federate.total_round_num", "1e2", 100),
        ("federate.total_round_num", "010", 10),
        ("use_gpu", "yes", True),
        ("model.fast_path", "False", False),
        ("model.dropout", "null", None),
        ("expname", "007", "007"),
        ("expname", "no", "no"),
        ("expname", "2024-01-02", "2024-01-02"),
        ("peft.method", "None", "none"),
        ("federate.method", "FedAvg", ("fedavg",)),
        ("federate.method", "[FedProx, fedadam]", ("fedprox", "fedadam")),
        ("train.optimizer.type", "adamw", "AdamW"),
        ("train.optimizer.betas", "[5e-1, 0.9]", (0.5, 0.9)),
        ("data.splitter_args", "[{'alpha': 1e-2}]", {"alpha": 0.01}),
    ],
)
def test_a_value_means_the_same_in_a_file_on_the_command_line_and_once_saved(tmp_path, key, written, value):
    path = tmp_path / "a.yaml"
    path.write_text("".join(f"\n{'  ' * depth}{name}:" for depth, name in enumerate(key.split("."))) + f" {written}")
    configs = [load_config(path), load_config(None, [key, written]), load_config(None, [f"{key}={written}"])]
    path.write_text(configs[0].as_node().dump())
    assert [repr(config[key]) for config in [*configs, load_config(path)]] == [repr(value)] * 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("federate.clientnum 3", r"no config key 'federate.clientnum'. Did you mean 'federate.client_num'"),
        ("federate.method fedavgg", r"federate.method: There is no method 'fedavgg'. Did you mean 'fedavg'"),
        ("model.long_functions window", "Did you mean 'windows'"),
        ("federate.client_num 2.5", "federate.client_num must be a whole number"),
        ("federate.total_round_num 1.000", "could mean 1 or 1000"),
        ("federate.sample_client_rate 50", "above 0 and at most 1"),
        ("train.optimizer.lr nan", "must be a number"),
        ("train.optimizer.betas 0.9", "takes 2 values"),
        ("use_gpu maybe", "true or false"),
        ("train.optimizer adam", "is a section"),
        ("seed", "has no value"),
        ("rounds 5", "Did you mean 'federate.total_round_num'"),
        ("lr 0.1", "Did you mean 'train.optimizer.lr'"),
        ("a.yaml seed 1", "given as --cfg a.yaml"),
        ("--config a.yaml", "no option --config"),
        ("client_1.model.type bert", "the same for all clients"),
        ("plugins absent.py", "plugins: cannot import .*absent.py"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(InputError, match=message):
        load_config(None, words.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n  type: demo\nseed: 1\ndata:\n  task: cwe", "line 4: data appears twice"),
        ("seed: [1", "line 1"),
        ("- seed", "must hold keys"),
        ("seeds: [0, 1]\ngrid: {ngram.bits: [8, 9]}", "fedvul study FILE"),
        ("# a failed export\n", "must hold keys"),
        ("use_gpu: !!bool maybe", "true or false"),
        ("seed: 1\n---\nseed: 2", "2 YAML documents"),
        ("seed: !!python/object/apply:os.getpid []", "line 1: could not determine a constructor"),
        ("federated:\n  client_num: 3", "Did you mean 'federate.client_num'"),
        ("train: &a {optimizer: *a}", "no config key"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "a.yaml")


def test_overrides_in_one_text_are_refused():
    with pytest.raises(InputError, match=r"such as \['seed', '1'\]"):
        load_config(None, "seed 1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("expname: caf\u00e9\r\nfederate:\r\nseed: 3\r\n".encode(encoding))
    assert load_config(tmp_path / "a.yaml") == load_config({"expname": "caf\u00e9", "seed": 3})


def test_a_file_pasted_from_a_web_page_reads_alike(tmp_path):
    text = "expname:_a\xa0b\nfederate:\n__method:\n__-_moon\n".replace("_", "\xa0")
    (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
    assert load_config(tmp_path / "a.yaml") == load_config({"expname": "a\xa0b", "federate.method": "moon"})


def test_a_merged_key_can_be_overridden(tmp_path):
    text = "client_1: {train: {optimizer: &own {<<: {lr: 1}, lr: 2}}}\ntrain: {optimizer: {<<: *own}}"
    (tmp_path / "a.yaml").write_text(text)
    assert load_config(tmp_path / "a.yaml")["train.optimizer.lr"] == 2


@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        (tuple[str, int], "7,7", ("7", 7)),
        (dict[str, str], "{code: 007}", {"code": "007"}),
        (dict[str, float], "{a: 1}", {"a": 1.0}),
        (None | int, "3", 3),
        (int | float, "3", 3),
        (float | int, "3", 3.0),
        (tuple[int], "1,2", (1, 2)),
    ],
)
def test_each_part_of_a_plugins_option_gets_its_declared_type(kind, written, value):
    assert repr(coerce("option", written, kind)) == repr(value)


def test_a_plugins_author_is_told_the_line_and_the_section(tmp_path):
    (tmp_path / "broken.py").write_text("import json\n\njson.loads('{')\n")
    with pytest.raises(InputError, match=r"broken\.py \(line 3, JSONDecodeError"):
        load_config({"plugins": tmp_path / "broken.py"})
    with pytest.raises(InputError, match=r"section 'modle'.*'model'"):
        load_config().section("modle")


def test_precedence():
    def lr(*sources):
        return load_config(*sources)["train.optimizer.lr"]

    node = CfgNode({"model": {"type": "bert"}, "train": {"optimizer": {"lr": 0.25}}})
    assert (lr({"model.type": "bert"}), lr({"model.type": "bert", "peft.method": "lora"})) == (3e-5, 5e-4)
    assert (lr(node, {"peft.method": "lora"}), lr(node, ["train.optimizer.lr", "0.5"])) == (0.25, 0.5)
    assert load_config({"data.splitter_args": {"alpha": 1, "by": "cwe"}}, ["data.splitter_args.alpha=2"])[
        "data.splitter_args"
    ] == {"alpha": 2, "by": "cwe"}


def test_clients_differ_where_their_section_says(tmp_path):
    (tmp_path / "c.yaml").write_text("client_2:\n  train:\n    optimizer:\n      lr: 1\n")
    config = load_config({"train.optimizer.lr": 0.1}, ["client_3.dataloader.batch_size", "2"], tmp_path / "c.yaml")
    assert [config.for_client(client).section("train").optimizer.lr for client in (1, 2, 3)] == [0.1, 1, 0.1]
    assert load_config(yaml.safe_load(config.as_node().dump())) == config


def test_an_option_of_an_unused_method_is_not_silently_ignored(caplog):
    load_config({"fedprox.mu": 1})
    assert "fedprox.mu has no effect without federate.method fedprox" in caplog.text


def test_every_built_in_key_has_help():
    def built_in(key):
        return not key.chosen_by or Config.choices[key.chosen_by[0]].get(key.chosen_by[1]).__module__.startswith(
            "fedvul."
        )

    assert [name for name, key in catalogue().items() if not key.help and built_in(key)] == []


def test_a_key_in_both_its_forms_is_refused():
    with pytest.raises(InputError, match=r"train\.optimizer\.lr appears twice"):
        load_config({"train.optimizer.lr": 1, "train": {"optimizer": {"lr": 2}}})


def test_names_and_paths_stay_as_written():
    config = load_config(None, ["data.columns.code", "007", "data.root", "~no-such-user/data"])
    assert (config["data.columns"], config["data.root"]) == ({"code": "007"}, "~no-such-user/data")


def test_a_whole_number_can_have_any_bounds():
    assert coerce("count", "1", int, Bounds(above=0.5, at_most=math.inf)) == 1
    with pytest.raises(InputError, match=r"count must be a whole number above 0\.5, not '0'"):
        coerce("count", "0", int, Bounds(above=0.5))
