"""Tiny random models of other architectures, saved as their makers would."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tests.models.io.samples import TEXTS

SHAPE = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 80,
}
GROUPED = {"num_key_value_heads": 1}
ENCODERS = {
    "distilbert": {"hidden_dim": 24},
    "modernbert": {"local_attention": 8, "cls_token_id": 1, "sep_token_id": 2},
    "mpnet": {},
    "albert": {"embedding_size": 8},
    "electra": {"embedding_size": 8},
    "deberta-v2": {"pooler_hidden_size": 16, "relative_attention": True},
    "esm": {"mask_token_id": 4},  # adds a bias after its product
    "bert": {"tie_word_embeddings": False},
}
DECODERS = {
    "gpt2": {},
    "gpt_neox": {},
    "llama": GROUPED,
    "qwen2": GROUPED | {"tie_word_embeddings": True},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 8},  # calls a part of its base model
    "bloom": {},
    "gemma2": GROUPED
    | {"head_dim": 8, "final_logit_softcapping": 1000.0},  # a cap that random logits never feel
    "cohere": GROUPED,  # scales its logits
    "mixtral": GROUPED | {"num_local_experts": 2},
}
OWN_HEADS = {"esm", "gemma2", "cohere"}


def write_tokenizer(folder, is_decoder, adds_bos):
    """A decoder's has one special token, as GPT-2's does. An encoder's are not in fairseq's order."""
    specials = ["<|end|>"] if is_decoder else ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS * 3, trainer)
    if is_decoder:
        names = {"bos_token": "<|end|>", "eos_token": "<|end|>", "unk_token": "<|end|>", "pad_token": None}
        if adds_bos:
            tokenizer.post_processor = processors.TemplateProcessing(
                single="<|end|> $A", special_tokens=[("<|end|>", 0)]
            )
    else:
        names = {f"{token[1:-1].lower()}_token": token for token in specials}
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names).save_pretrained(folder)
    return tokenizer.get_vocab_size()


def save_published(folder, kind, auto=None, **settings):
    is_decoder = kind in DECODERS
    folder.mkdir(parents=True)
    size = write_tokenizer(folder, is_decoder, adds_bos=kind == "llama")
    ids = {"pad_token_id": None, "bos_token_id": 0, "eos_token_id": 0}
    if not is_decoder:
        ids = {"pad_token_id": 3, "bos_token_id": 1, "eos_token_id": 2}
    settings = SHAPE | ids | {"vocab_size": size + 3} | (ENCODERS | DECODERS)[kind] | settings
    torch.manual_seed(0)
    model = (auto or language_model(kind)).from_config(transformers.AutoConfig.for_model(kind, **settings))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()


def save_chat_model(folder, noise=0.0):
    """Its turns end in another token than its documents do. With `noise`, it is a changed copy."""
    model = save_published(folder, "qwen2", initializer_range=0.7)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|turn|>"]})
    tokenizer.chat_template = (
        "{% for turn in messages %}{{ 'Q:' if turn.role == 'user' else 'A:' }}{{ turn.content }}<|turn|>"
        "{% endfor %}{{ 'A:' if add_generation_prompt }}"
    )
    tokenizer.save_pretrained(folder)
    for weight in model.parameters():
        weight.data += noise * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def language_model(kind):
    return transformers.AutoModelForCausalLM if kind in DECODERS else transformers.AutoModelForMaskedLM


def save_embedder(folder, pooling="cls"):
    """In sentence-transformers' layout, with a prompt."""
    save_published(folder, "bert", transformers.AutoModel, tie_word_embeddings=True)
    modules = [
        {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
        {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]
    modes = {"pooling_mode_cls_token": pooling == "cls", "pooling_mode_mean_tokens": pooling == "mean"}
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": {"word_embedding_dimension": 16, **modes},
        "sentence_bert_config.json": {"max_seq_length": 64},
        "config_sentence_transformers.json": {"prompts": {"query": "query: "}},
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


VISION = {"hidden_size": 32, "intermediate_size": 64}  # its layers hold more weights than the text's
PATCHES = {"num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
MULTIMODAL = {
    "qwen3_5": {
        "text_config": {"layer_types": ["full_attention"] * 2},
        "vision_config": {"depth": 3, "num_heads": 2, "out_hidden_size": 16, "num_position_embeddings": 16},
    },
    "gemma3": {"text_config": {}, "vision_config": PATCHES, "mm_tokens_per_image": 4},
    "llava": {  # which transformers doesn't list as a causal language model
        "text_config": {"model_type": "llama"},
        "vision_config": PATCHES | {"model_type": "clip_vision_model"},
    },
}


def save_multimodal(folder, kind, is_tied):
    folder.mkdir(parents=True)
    size = write_tokenizer(folder, is_decoder=True, adds_bos=False)
    tying = {"tie_word_embeddings": is_tied}
    settings = MULTIMODAL[kind] | tying
    settings["text_config"] = (
        SHAPE | GROUPED | tying | {"vocab_size": size, "head_dim": 16} | settings["text_config"]
    )
    settings["vision_config"] = VISION | settings["vision_config"]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.save_pretrained(folder)
    return model.eval()
