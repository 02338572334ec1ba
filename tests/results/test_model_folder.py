import json
import shutil

import pytest
import safetensors.torch

import fedvul
from fedvul import InputError
from tests.conftest import FEW_ROWS


def edit(folder, change):
    path = folder / "model.json"
    description = json.loads(path.read_text())
    change(description)
    path.write_text(json.dumps(description))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda folder: (folder / "weights.safetensors").write_bytes(b"x"),
            "weights.safetensors is missing or damaged",
        ),
        (lambda folder: (folder / "model.json").write_text("{"), "model.json is missing or damaged"),
        (lambda folder: (folder / "model.json").unlink(), "is not an exported model"),
        (lambda folder: edit(folder, lambda about: about.update(format_version=99)), "format version 99"),
        (lambda folder: edit(folder, lambda about: about.pop("classes")), "no usable classes"),
        (lambda folder: edit(folder, lambda about: about["classes"].append("more")), "do not fit"),
    ],
)
def test_damage_is_named(plain_run, tmp_path, damage, message):
    folder = shutil.copytree(plain_run.model_dir, tmp_path / "model")
    damage(folder)
    with pytest.raises(InputError, match=message):
        fedvul.load(folder)


def test_loading_imports_no_plugin_that_the_folder_names(plain_run, tmp_path):
    folder = shutil.copytree(plain_run.outdir, tmp_path / "run")
    (tmp_path / "plugin.py").write_text("raise SystemExit")
    edit(folder / "model", lambda about: about["config"].update(plugins=[str(tmp_path / "plugin.py")]))
    assert fedvul.load(folder).threshold == plain_run.summary["threshold"]


def test_a_backbone_can_move_but_not_change(small_run, checkpoint, tmp_path):
    first = shutil.copytree(checkpoint("bert"), tmp_path / "first")
    folder = small_run(FEW_ROWS | {"model.type": "bert", "model.pretrained": first, "peft.method": "ia3"}).model_dir
    expected = fedvul.load(folder).score("int f();")
    moved = first.rename(tmp_path / "moved")
    assert fedvul.load(folder, pretrained=str(moved)).score("int f();") == expected
    weights = safetensors.torch.load((moved / "model.safetensors").read_bytes())
    safetensors.torch.save_file({name: 1.1 * tensor for name, tensor in weights.items()}, moved / "model.safetensors")
    with pytest.raises(InputError, match=r"The backbone of .* is not the one"):
        fedvul.load(folder, pretrained=str(moved))
