"""Small, randomly initialised checkpoints of each supported architecture, saved as the real ones are."""

import json

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from fedvul.data.synthetic.corpus import generate

POSITIONS = 64
ARCHITECTURES = ("bert", "codebert", "gpt2", "opt", "t5", "codet5")
SCHEMES = ("none", "ptuning_v1", "ptuning_v2", "lora", "loha", "ia3")
FUNCTIONS = [sample.code for sample in generate(20, 0)]

_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_T5 = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 2, "num_heads": 4, "n_positions": POSITIONS}
_OPT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "ffn_dim": 48, "init_std": 0.1}
_WIDE = {"initializer_range": 0.1}  # the usual 0.02 would make attention uniform, and hide mistakes in it
_GROUPED = {"num_key_value_heads": 2}
_ENCODER = {"cls_token_id": 0, "sep_token_id": 2, "local_attention": 8, "initializer_cutoff_factor": 4.0}
_WINDOW_ABOVE = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
_SCALED = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}
#: These have rotary positions. Their windows are far shorter than a sequence.
ROTARY = {
    "modernbert": _ENCODER | {"classifier_pooling": "mean"},
    "modernbert-cls": _ENCODER | {"classifier_pooling": "cls", "attention_bias": True},
    "modernbert-global": _ENCODER | {"classifier_pooling": "cls", "global_attn_every_n_layers": 1},
    "llama": _GROUPED,
    "llama-scaled": _GROUPED | {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **_SCALED}},
    "llama-padded-by-its-end": _GROUPED | {"pad_token_id": 2},
    "mistral": _GROUPED | {"sliding_window": 6},
    "qwen2": _GROUPED | _WINDOW_ABOVE,
    "qwen3": _GROUPED | {"head_dim": 12},
}
_UNFAMILIAR = {
    "mpnet": {},
    "olmo": {},
    "convbert": {"embedding_size": 32},
    "codegen": {"rotary_dim": 4},
    "xlnet": {"d_inner": 48, "d_head": 8, "max_position_embeddings": None},
}


def _tokenizer(specials, template, **named):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        FUNCTIONS,
        trainers.BpeTrainer(vocab_size=400, special_tokens=specials, initial_alphabet=alphabet, show_progress=False),
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[(s, i) for i, s in enumerate(specials)]
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named)


def _parts(name):
    """The model, and a tokenizer that frames a sequence as the real one does."""
    roberta = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    size = {"vocab_size": 400}
    positions = size | {"max_position_embeddings": POSITIONS}
    if name in ("bert", "distilbert"):
        tokenizer = _tokenizer(["[PAD]", "[CLS]", "[SEP]"], "[CLS] $A [SEP]", pad_token="[PAD]", sep_token="[SEP]")
        if name == "distilbert":
            return hf.DistilBertModel(
                hf.DistilBertConfig(dim=32, n_layers=2, n_heads=4, hidden_dim=48, **_WIDE, **positions)
            ), tokenizer
        return hf.BertModel(hf.BertConfig(**_BERT, **_WIDE, **positions)), tokenizer
    if name == "bert-without-pooler":
        return hf.BertModel(hf.BertConfig(**_BERT, **_WIDE, **positions), add_pooling_layer=False), _parts("bert")[1]
    if name in _UNFAMILIAR | ROTARY:
        shape = _BERT | _WIDE | positions | {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
        shape = {key: value for key, value in (shape | (_UNFAMILIAR | ROTARY)[name]).items() if value is not None}
        return hf.AutoModel.from_config(hf.AutoConfig.for_model(name.split("-")[0], **shape)), _parts("codebert")[1]
    if name == "codebert":
        config = hf.RobertaConfig(**_BERT, **_WIDE, **size, max_position_embeddings=POSITIONS + 2, type_vocab_size=1)
        return hf.RobertaModel(config), _tokenizer(_ROBERTA_SPECIALS, "<s> $A </s>", **roberta)
    if name == "gpt2":
        config = hf.GPT2Config(
            n_embd=32, n_layer=2, n_head=4, n_positions=POSITIONS, eos_token_id=0, bos_token_id=0, **size, **_WIDE
        )
        return hf.GPT2LMHeadModel(config), _tokenizer(["<|endoftext|>"], "$A", eos_token="<|endoftext|>")
    if name.startswith("opt"):
        shape = {"word_embed_proj_dim": 16, "do_layer_norm_before": False} if name == "opt-post-norm" else {}
        return hf.OPTForCausalLM(hf.OPTConfig(**_OPT, **positions, **shape)), _tokenizer(
            _ROBERTA_SPECIALS, "</s> $A", **roberta
        )
    gated = {"feed_forward_proj": "gated-gelu"} if name == "t5-gated" else {}
    model = hf.T5ForConditionalGeneration(hf.T5Config(**_T5, **size, **gated, decoder_start_token_id=0))
    if name == "codet5":
        return model, _tokenizer(["<pad>", "<s>", "</s>", "<unk>", "<mask>", "<extra_id_0>"], "<s> $A </s>", **roberta)
    return model, _tokenizer(["<pad>", "</s>"], "$A </s>", pad_token="<pad>", eos_token="</s>")


def save_checkpoint(name, folder):
    torch.manual_seed(0)
    model, tokenizer = _parts(name)
    model.save_pretrained(folder)
    if name in ("codebert", "opt"):  # published as pytorch_model.bin alone
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    if name != "codet5":
        tokenizer.save_pretrained(folder)
        return
    # CodeT5 has vocab.json and merges.txt, and its special tokens are dictionaries.
    tokenizer.backend_tokenizer.model.save(str(folder))
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": True}
    named = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
    specials = {f"{role}_token": {"content": text, **flags} for role, text in named.items()}
    settings = {role: token | {"__type": "AddedToken"} for role, token in specials.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "RobertaTokenizer"}))
    sentinels = {"additional_special_tokens": [{"content": "<extra_id_0>", **flags}]}
    (folder / "special_tokens_map.json").write_text(json.dumps(specials | sentinels))
