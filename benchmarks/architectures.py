"""Import a tiny random model of every class of language model in transformers, change it, and export it.

    python benchmarks/architectures.py [MODEL_TYPE ...]

Each class is proved, refused at import, or can't be made tiny by the general rule here. Any other outcome is
a fault, and makes the exit status 1. The export is judged by transformers alone, and not by our own proof.
"""

import json
import logging
import os
import resource
import signal
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers.models.auto import modeling_auto

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.writing import write_sample

CPU_SECONDS = 15  # for each class
MEMORY_BYTES = 6 << 30
MOST_WEIGHTS = 5_000_000
VOCABULARY = 128
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
QUANTISED = ["gptq", "awq", "bitsandbytes", "fp8", "mxfp4", "compressed-tensors"]

# The tiny value, and the config keys that get it.
SIZES = {
    VOCABULARY: """vocab_size vocab_size_per_layer_input entity_vocab_size shape_vocab_size
        pronunciation_vocab_size""",
    64: "mamba_d_ssm max_position_embeddings n_positions max_seq_len",
    32: """hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim out_hidden_size
        word_embed_proj_dim pooler_hidden_size intermediate_size ffn_dim d_ff n_inner hidden_dim d_inner dff
        encoder_ffn_dim decoder_ffn_dim ffn_hidden_size moe_intermediate_size shared_intermediate_size
        shared_expert_intermediate_size intermediate_size_mlp dense_intermediate_size expert_ffn_hidden_size
        projection_dim lru_width attention_hidden_size input_embedding_size output_embedding_size
        moe_shared_expert_intermediate_size entity_emb_size d_latents mlp_dim
        audio_intermediate_size alignment_intermediate_size vision_output_dim projector_input_dim
        projector_output_dim mm_hidden_size projector_hidden_size""",
    16: """head_dim d_head kv_channels global_head_dim v_head_dim qk_head_dim kv_lora_rank q_lora_rank
        linear_key_head_dim linear_value_head_dim hidden_size_per_layer_input index_head_dim
        mamba_d_head mamba_d_state ssm_state_size state_size chunk_size mamba_chunk_size""",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: "mamba_n_heads num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num",
    2: """num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads
        encoder_attention_heads decoder_attention_heads linear_num_key_heads linear_num_value_heads
        num_experts_per_tok moe_topk moe_k index_n_heads""",
    1: "n_group topk_group n_groups mamba_n_groups",
}
DEPTHS = [
    "num_hidden_layers",
    "n_layer",
    "n_layers",
    "num_layers",
    "depth",
    "encoder_layers",
    "decoder_layers",
]
UNSET = {  # many default configs leave these out, and then can't run
    "head_dim": 16,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "pad_token_id": 1,
    "mask_token_id": 4,
    "sliding_window": 16,
}
DEPTH = 4  # so that a model with two kinds of layer mostly has both


def shrunk(settings: dict[str, Any], fills_in: bool) -> dict[str, Any]:
    """Lists with a value for each layer are cut. `fills_in` leaves them to the config, and sets more keys."""
    tiny_values = {key: value for value, keys in SIZES.items() for key in keys.split()}
    depths = [settings[key] for key in DEPTHS if isinstance(settings.get(key), int)]
    tiny = {}
    for key, value in settings.items():
        if key == "per_layer_config":
            continue
        if key == "head_dim" and value and settings.get("qk_rope_head_dim") == value:
            value = tiny_values["qk_rope_head_dim"]
        elif key == "vocab_size" and value is None:
            value = VOCABULARY
        elif isinstance(value, dict) and key.endswith("_config"):
            value = shrunk(value, fills_in)
        elif isinstance(value, list) and len(value) in depths and len(value) > DEPTH:
            if fills_in:
                continue
            value = value[: DEPTH - 1] + value[-1:]
        elif type(value) is int and key in DEPTHS:
            value = min(value, DEPTH)
        elif type(value) is int and key in tiny_values:
            value = min(value, tiny_values[key])
        elif type(value) is int and key.endswith(("token_id", "token_index")) and value >= VOCABULARY:
            value = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}.get(key, VOCABULARY - 1)
        elif key == "num_kv_shared_layers":
            value = 0
        elif value is None and key in UNSET and fills_in:
            value = UNSET[key]
        elif key == "rope_parameters" and isinstance(value, dict) and fills_in:
            value = value | {"mrope_section": _rotary_sections(settings, value)}
        tiny[key] = value
    return tiny


def _rotary_sections(settings: dict[str, Any], rope: dict[str, Any]) -> list[int]:
    """A text-and-image model splits its rotary frequencies among time, height and width."""
    frequencies = int(8 * rope.get("partial_rotary_factor", settings.get("partial_rotary_factor", 1)))
    return [frequencies // 2, frequencies // 4, frequencies // 4]


def tiny_model(model_type: str, class_name: str, is_decoder: bool, fills_in: bool) -> Any:
    model_class = getattr(transformers, class_name)
    config_class = transformers.CONFIG_MAPPING[model_type]
    settings = shrunk(config_class().to_dict(), fills_in)
    settings["use_cache"] = False  # a cache needs an attention layer, which a tiny hybrid may lack
    if is_decoder and model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        settings["is_decoder"] = True
    config = config_class.from_dict(settings)
    if model_class.config_class is type(config.get_text_config()):
        config = config.get_text_config()
    with torch.device("meta"):
        if model_class(config).num_parameters() > MOST_WEIGHTS:
            raise ValueError("it is still large")
    torch.manual_seed(0)
    model = model_class(config).eval()
    if not model(input_ids=torch.arange(5, 17)[None]).logits.isfinite().any():
        raise ValueError("its logits are not finite")
    return model


def save_tiny(model_type: str, class_name: str, is_decoder: bool, folder: Path) -> None:
    try:
        model = tiny_model(model_type, class_name, is_decoder, fills_in=False)
    except Exception:
        model = tiny_model(model_type, class_name, is_decoder, fills_in=True)
    model.save_pretrained(folder)
    tokens = [*SPECIALS, *"abcdefghijklmnopqrstuvwxyz"]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, [], unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if not is_decoder:
        tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    roles = ("bos_token", "pad_token", "eos_token", "unk_token", "mask_token")
    names = dict(zip(roles, SPECIALS, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names).save_pretrained(folder)


def check_export(folder: Path, class_name: str) -> None:
    """After a random change to every trainable weight, the export must be the changed model."""
    model = load_model(folder / "imported")
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.02 * torch.randn_like(weight)
    write_checkpoint(folder / "changed.pt", model.description, model.state_dict())
    declared = export_model(folder / "changed.pt", folder / "exported")
    exported, report = getattr(transformers, declared).from_pretrained(
        folder / "exported", output_loading_info=True
    )
    assert declared == class_name, f"exported as {declared}"
    assert not report["missing_keys"], f"lacks {report['missing_keys']}"

    tokens, everywhere = torch.arange(5, 17)[None], torch.arange(12)
    ours = model.project(model.head_transform(model.features(tokens, everywhere, everywhere)))
    theirs = exported(input_ids=model.logit_columns(tokens)).logits[0, :12]
    torch.testing.assert_close(theirs, ours, atol=1e-3, rtol=1e-3)
    if model.description.published:
        before, after = (
            safetensors.torch.load_file(folder / name / "model.safetensors").keys()
            for name in ("original", "exported")
        )
        assert before == after, f"the names differ: {sorted(before ^ after)[:3]}"


def judge(
    model_type: str, class_name: str, is_decoder: bool, quantised: str, folder: Path
) -> tuple[str, str]:
    """The outcome, and its reason."""
    try:
        save_tiny(model_type, class_name, is_decoder, folder / "original")
    except (Exception, OutOfTime) as error:
        return "not built", repr(error)
    if quantised:
        path = folder / "original/config.json"
        settings = json.loads(path.read_text()) | {"quantization_config": {"quant_method": quantised}}
        path.write_text(json.dumps(settings))
    try:
        try:
            import_model(folder / "original", folder / "imported")
        except LptError as error:
            return "refused", str(error).replace(str(folder), "")
        check_export(folder, class_name)
        write_sample(load_model(folder / "imported"), length=6, protecting=2, judging=0)
    except (Exception, OutOfTime) as error:
        return "FAULT", repr(error)
    return "proved", ""


class OutOfTime(BaseException):
    """Not an Exception, or the import would report it as a refusal."""


def raise_out_of_time(*_: Any) -> None:
    raise OutOfTime


def cases() -> list[tuple[str, str, bool, str]]:
    """Each a model type, a class, whether it is a decoder, and how it is quantised."""
    tables = [
        (modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, False),
        (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, True),
        (modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, True),
    ]
    by_class = {}
    for table, is_decoder in tables:
        for model_type, class_name in table.items():
            by_class.setdefault(class_name, (model_type, class_name, is_decoder, ""))
    return [*by_class.values(), *(("llama", "LlamaForCausalLM", True, method) for method in QUANTISED)]


@torch.no_grad()
def main() -> int:
    os.nice(1)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, raise_out_of_time)
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # some default configs name a model on the hub
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    logging.root.setLevel(logging.WARNING)  # importing fairseq has lowered it

    outcomes: Counter[str] = Counter()
    for model_type, class_name, is_decoder, quantised in cases():
        if sys.argv[1:] and model_type not in sys.argv[1:]:
            continue
        with TemporaryDirectory() as folder:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            outcome, reason = judge(model_type, class_name, is_decoder, quantised, Path(folder))
            signal.setitimer(signal.ITIMER_PROF, 0)
        outcomes[outcome] += 1
        print(outcome, model_type, class_name, " ".join(reason.split())[:300], sep="\t", flush=True)
    print(f"transformers {transformers.__version__}, {time.process_time():.0f} CPU seconds: {dict(outcomes)}")
    return int("FAULT" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
