import json
import shutil
from itertools import cycle, product

import numpy as np
import pytest
import torch
import transformers as hf
from peft import PeftModel
from tokenizers import Tokenizer, models

import fedvul
from fedvul import InputError
from fedvul.config.checks import check
from fedvul.config.loading import load_config
from fedvul.models.base import ModelSettings
from fedvul.models.batch import Batch
from fedvul.models.transformer import attention
from fedvul.models.transformer.models import SubwordEncoder
from tests.checkpoints import ARCHITECTURES, FUNCTIONS, POSITIONS, ROTARY
from tests.conftest import FEW_ROWS, integration_but
from tests.models.training import MIXED_LENGTHS, batch_of, logits_and_gradients, randomize

SHORT = ["int f(void) { return 0; }", "free(p); g(p);"]
EXPORTED, ADAPTERS = (*ARCHITECTURES, "bert-without-pooler", "modernbert", "llama"), ("lora", "ia3")


def plain_logits(model, ids):
    """transformers' own classifier on one sequence. T5's is its token classifier, averaged."""
    logits = model.eval()(input_ids=torch.tensor(ids)[None]).logits.detach()
    return logits.mean(1) if logits.dim() == 3 else logits


@pytest.mark.parametrize("model", [*ARCHITECTURES, *ROTARY])
def test_logits_are_those_of_transformers_own_classifier(detector, model):
    built = detector(model)
    randomize(built)
    expected = [plain_logits(built.host.network.model, ids.astype(int)) for ids in batch_of(built, SHORT).sequences]
    np.testing.assert_allclose(built.logits(SHORT), torch.cat(expected), atol=1e-5)


@pytest.mark.parametrize("ids", [[0, 7, 2, 9, 2, 2], [2, 2]])
def test_a_decoder_pools_before_every_padding_token_at_the_end(detector, ids):
    network = detector("llama-padded-by-its-end").host.network.eval()
    logits = network(Batch([[np.array(ids)]], np.zeros(1), torch.device("cpu"))).logits
    torch.testing.assert_close(logits, plain_logits(network.model, ids))


@pytest.mark.parametrize(
    ("model", "scheme"), integration_but(list(zip(EXPORTED, cycle(ADAPTERS))), product(EXPORTED, ADAPTERS))
)
def test_plain_peft_loads_the_export(small_run, checkpoint, model, scheme):
    result = small_run(
        {"model.type": "transformer", "model.pretrained": checkpoint(model), "peft.method": scheme}
        | FEW_ROWS
        | {"federate.total_round_num": 1, "train.optimizer.lr": 0.02, "dataloader.batch_size": 10}
    )
    loader = hf.AutoModelForTokenClassification if "t5" in model else hf.AutoModelForSequenceClassification
    plain = PeftModel.from_pretrained(loader.from_pretrained(checkpoint(model)), result.model_dir / "peft")
    ours = fedvul.load(result.model_dir, device="cpu")
    expected = [plain_logits(plain, ids.astype(int)) for ids in batch_of(ours, SHORT).sequences]
    np.testing.assert_allclose(ours.logits(SHORT), torch.cat(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "scheme"),
    [("bert", "lora"), ("gpt2", "ptuning_v2"), ("t5", "none"), ("llama", "lora"), ("mistral", "ia3")],
)
def test_the_gpu_form_of_attention_agrees(detector, monkeypatch, model, scheme):
    built = detector(model, scheme)
    randomize(built)
    expected = logits_and_gradients(built, MIXED_LENGTHS)
    monkeypatch.setattr(attention, "is_compiled", lambda *_: False)
    monkeypatch.setattr(attention, "attend_each", attention.attend_padded)
    torch.testing.assert_close(logits_and_gradients(built, MIXED_LENGTHS), expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("model", "scheme"), [("bert", "lora"), ("gpt2", "ptuning_v2"), ("t5", "ptuning_v2"), ("qwen3", "lora")]
)
def test_checkpointing_changes_no_gradient_even_with_dropout(detector, model, scheme, fast):
    def gradients(checkpointing):
        built = detector(model, scheme, {"model.fast_path": fast, "train.gradient_checkpointing": checkpointing})
        randomize(built)
        built.host.network.train()
        torch.manual_seed(0)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.nbytes) or tensor, lambda t: t):
            logits = built.host.forward(batch_of(built, MIXED_LENGTHS)).logits
        logits.square().sum().backward()
        return {name: tensor.grad for name, tensor in built.host.trainable.items()}, sum(kept)

    (plain, plain_bytes), (recomputed, recomputed_bytes) = gradients(False), gradients(True)
    torch.testing.assert_close(recomputed, plain)
    assert recomputed_bytes < plain_bytes / 2


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_each_layers_prefix_reaches_the_output(detector, model):
    built = detector(model, "ptuning_v2")
    made = []
    built.host.network.prefixes.register_forward_hook(lambda _, __, out: out.register_hook(made.append) and None)
    logits_and_gradients(built, SHORT)
    assert made[0].abs().sum((2, 3)).min() > 1e-6  # [layer, keys and values]


@pytest.mark.parametrize(
    ("model", "scheme", "layers", "count"),
    [
        ("bert", "lora", ["query", "value"], 2 * 2 * 8 * 64),
        ("bert", "loha", ["dense", "dense", "key", "value"], 2 * 2 * 8 * (3 * 64 + 80)),
        ("gpt2", "loha", ["c_attn", "c_proj", "c_proj"], 2 * 2 * 8 * (128 + 64 + 160)),
        ("opt", "ia3", ["fc2", "k_proj", "out_proj", "v_proj"], 2 * (3 * 32 + 48)),
        ("t5", "ia3", ["k", "o", "v", "wo"], 2 * (3 * 24 + 48)),
        ("t5-gated", "ia3", ["k", "o", "v", "wo"], 2 * (3 * 24 + 48)),
    ],
)
def test_adapters_wrap_exactly_the_intended_layers(detector, model, scheme, layers, count):
    built, plain = detector(model, scheme), detector(model)
    network = built.host.network
    wrapped = [name.rpartition(".")[2] for name, module in network.named_modules() if hasattr(module, "base_layer")]
    assert sorted(wrapped) == sorted(layers * 2)
    assert built.host.trainable_count == count + sum(tensor.numel() for tensor in network.last_linear.parameters())
    np.testing.assert_allclose(built.logits(SHORT), plain.logits(SHORT), atol=1e-5)  # untrained, they change nothing


def test_a_target_that_matches_nothing_is_refused(detector):
    with pytest.raises(InputError, match=r"lora\.targets.*'valeu'.*'value'"):
        detector("bert", "lora", {"lora.targets": "query,valeu"})


def test_another_architecture_runs_on_the_stock_pass_and_says_so(detector):
    assert detector("distilbert").host.network.forward_path.startswith("stock (the fast path does not cover")
    with pytest.raises(InputError, match=r"ptuning_v2.*distilbert"):
        detector("distilbert", "ptuning_v2")


@pytest.mark.parametrize(
    ("model", "scheme", "minds_padding"),
    [("olmo", "lora", False), ("convbert", "lora", True), ("xlnet", "none", True)],
)
def test_an_unfamiliar_architectures_score_ignores_its_neighbours(detector, model, scheme, minds_padding):
    built = detector(model, scheme)
    randomize(built)
    expected = [plain_logits(built.host.network.model, ids.astype(int)) for ids in batch_of(built, SHORT).sequences]
    np.testing.assert_allclose(built.logits([*SHORT, FUNCTIONS[0]])[:2], torch.cat(expected), atol=1e-5)
    assert ("one sequence at a time" in built.host.network.forward_path) == minds_padding


def test_an_unfamiliar_architectures_unusable_positions_are_refused(detector):
    with pytest.raises(InputError, match=f"beyond the {POSITIONS - 2} positions"):
        detector("mpnet")
    assert detector("mpnet", overrides={"model.max_length": POSITIONS - 2}).score(FUNCTIONS[0] * 3) > 0


def test_an_architecture_with_no_classifier_is_named(detector):
    with pytest.raises(InputError, match="codegen model, for which transformers has no text classifier"):
        detector("codegen")


@pytest.mark.parametrize("asked", ["flash_attention_2", "someone/kernel"])
def test_a_kernel_that_a_checkpoint_asks_for_is_not_fetched(detector, checkpoint, tmp_path, monkeypatch, asked):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = shutil.copytree(checkpoint("olmo"), tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": asked}))
    built = detector("olmo", overrides={"model.pretrained": config.parent})
    np.testing.assert_array_equal(built.logits(SHORT), detector("olmo").logits(SHORT))


def test_a_tokenizer_of_another_model_is_refused(detector, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("bert"), tmp_path / "mixed")
    hf.AutoModel.from_config(hf.AutoConfig.from_pretrained(folder, vocab_size=100)).save_pretrained(folder)
    with pytest.raises(InputError, match="400 tokens and embeddings for 100"):
        detector("bert", overrides={"model.pretrained": folder})


def test_virtual_tokens_that_fill_the_length_are_refused_without_a_download():
    with pytest.raises(InputError, match=r"model\.max_length 16 leaves no room.*peft\.method"):
        check(load_config({"model.type": "opt", "peft.method": "ptuning_v2", "model.max_length": 16}))


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("model", ["bert", "codebert", "gpt2", "opt", "t5", "modernbert"])
def test_each_dropout_key_governs_its_own_place(detector, model, fast):
    def is_random(outside, inside):
        rates = {"model.dropout": outside, "model.attention_dropout": inside}
        built = detector(model, overrides=rates | {"model.fast_path": fast})
        network, batch = built.host.network.train(), batch_of(built, SHORT)
        return not torch.equal(network(batch).logits, network(batch).logits)

    assert [is_random(0, 0), is_random(0.5, 0), is_random(0, 0.5)] == [False, True, True]


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_special_token_text_in_source_is_ordinary_text(detector, model):
    built = detector(model)
    ids = batch_of(built, ['"</s><pad>[SEP]<|endoftext|>"']).sequences[0]
    assert (ids[1:-1] > {"gpt2": 0, "t5": 1}.get(model, 2)).all()


def test_special_tokens_that_are_vocabulary_pieces_as_in_t5_are_not_read_from_source():
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "a")]
    named = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.Unigram(pieces, 2)), **named)
    assert SubwordEncoder(tokenizer, ModelSettings(), 8, 0).encode(["a</s>a<pad>"])[0].sequences == [[3, 2, 3, 2]]


def test_codet5_style_tokenizer_files_load_and_keep_white_space(detector):
    encoder = detector("codet5").encoder
    first, second, third = (item.sequences[0] for item in encoder.encode(["a b", "ab", "a\nb"]))
    assert first != second != third != first
    assert (first[0], first[-1]) == (1, 2)


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_length_beyond_the_models_is_refused(detector, model):
    with pytest.raises(InputError, match=rf"model\.max_length {POSITIONS + 1} is beyond the {POSITIONS} positions"):
        detector(model, overrides={"model.max_length": POSITIONS + 1})


@pytest.mark.parametrize(("policy", "sees_the_end"), [("head", False), ("head_tail", True), ("windows", True)])
def test_only_head_misses_the_last_line(detector, policy, sees_the_end):
    built = detector("bert", overrides={"model.long_functions": policy})
    one, other = (batch_of(built, [FUNCTIONS[0] + end]).ids.tolist() for end in ("gets(s);", "stop(1);"))
    assert (one != other) == sees_the_end


def test_a_function_scores_as_its_worst_window(detector):
    built = detector("bert", overrides={"model.long_functions": "windows"})
    randomize(built)
    batch = batch_of(built, [FUNCTIONS[0], "x", FUNCTIONS[1]])
    windows = built.host.network.eval()(batch).logits.softmax(-1)[:, 1].split(list(map(len, batch.functions)))
    assert len(windows[0]) > 1
    np.testing.assert_allclose(
        built.score([FUNCTIONS[0], "x", FUNCTIONS[1]]), [w.max().item() for w in windows], atol=1e-6
    )


@pytest.mark.parametrize(("lost", "part"), [("model.safetensors", "weights"), ("tokenizer.json", "tokenizer")])
def test_an_incomplete_checkpoint_is_named(small_run, checkpoint, tmp_path, lost, part):
    folder = shutil.copytree(checkpoint("bert"), tmp_path / "broken")
    (folder / lost).unlink()
    with pytest.raises(InputError, match=f"cannot load the {part} of"):
        small_run({"model.type": "transformer", "model.pretrained": folder})


def test_weights_that_would_be_random_are_refused(small_run, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("bert"), tmp_path / "deeper")
    hf.AutoConfig.from_pretrained(folder, num_hidden_layers=3).save_pretrained(folder)
    with pytest.raises(InputError, match="would be random"):
        small_run({"model.type": "transformer", "model.pretrained": folder})


@pytest.mark.slow
def test_the_real_bert_tokenizer_gives_the_known_ids(small_run):
    result = small_run(
        {"model.type": "transformer", "model.pretrained": "google/bert_uncased_L-2_H-128_A-2"}
        | {"peft.method": "lora", "federate.total_round_num": 1}
    )
    [encoded] = fedvul.load(result.model_dir).encoder.encode(["if ( a ) return 0 ;"])
    assert encoded.sequences == [[101, 2065, 1006, 1037, 1007, 2709, 1014, 1025, 102]]
