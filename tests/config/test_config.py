import pytest
import yaml
from yacs.config import CfgNode

from fedvul import InputError
from fedvul.config.keys import catalogue
from fedvul.config.loading import load_config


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
        ("federate.sample_client_rate 50", "above 0 and at most 1"),
        ("train.optimizer.lr nan", "must be a number"),
        ("train.optimizer.betas 0.9", "takes 2 values"),
        ("use_gpu maybe", "true or false"),
        ("train.optimizer adam", "is a section"),
        ("seed", "has no value"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("expname: caf\u00e9\r\nfederate:\r\nseed: 3\r\n".encode(encoding))
    assert load_config(tmp_path / "a.yaml") == load_config({"expname": "caf\u00e9", "seed": 3})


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
    assert [name for name, key in catalogue().items() if not key.help and not key.chosen_by] == []
