"""A model's tokenizer as `transformers` has it, for its chat template."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Description
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code


def tokenizer_with_template(description: Description) -> Any:
    """None for a model with no template."""
    files = description.original_files
    settings = files.get("tokenizer_config.json", b"")
    if b"chat_template" not in settings and not any(name.startswith("chat_template") for name in files):
        return None  # without loading the tokenizer, which takes seconds
    with TemporaryDirectory() as folder, calling_transformers("the model's tokenizer") as library:
        for name, content in files.items():
            (Path(folder) / Path(name).name).write_bytes(content)
        tokenizer = library.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusts_remote_code())
    return tokenizer if tokenizer.chat_template else None


def chat_tokenizer(folder: Path) -> Any:
    """Of a model's folder, for a corpus that has chats."""
    if not (folder / "model.pt").exists():
        raise LptError("Chats need a model's chat template, and a tokenizer alone has none. Name the model.")
    from lpt_fairseq.models.store import read_description  # imports fairseq

    description = read_description(folder)
    tokenizer = tokenizer_with_template(description) if description.traits.objective == "clm" else None
    if tokenizer is None:
        raise LptError(
            "These files hold chats, and the model is no decoder with a chat template. Start from a chat "
            "model, or put a chat_template.jinja in the model's folder, or give it plain text."
        )
    return tokenizer
