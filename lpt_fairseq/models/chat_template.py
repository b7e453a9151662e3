"""A chat model's template: the tokenizer that has it, and the tokens that it puts around a turn."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Description
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

QUESTION, ANSWER = "QUESTIONMARKER", "ANSWERMARKER"


@dataclass(frozen=True)
class ChatFrame:
    """In Hugging Face's ids."""

    before_question: list[int]
    before_answer: list[int]
    end_of_turn: int


def chat_frame(description: Description) -> ChatFrame | None:
    """None for a model with no template, or with one that doesn't mark the end of an answer."""
    tokenizer = _tokenizer_with_template(description)
    return None if tokenizer is None else frame_of_chat(tokenizer)


def frame_of_chat(tokenizer: Any) -> ChatFrame | None:
    question = {"role": "user", "content": QUESTION}
    answer = {"role": "assistant", "content": ANSWER}
    with calling_transformers("the model's chat template"):
        prompt = tokenizer.apply_chat_template([question], tokenize=False, add_generation_prompt=True)
        whole_chat = tokenizer.apply_chat_template([question, answer], tokenize=False)

    def ids_of(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False)

    before_question, _, before_answer = prompt.partition(QUESTION)
    _, _, after_answer = whole_chat.partition(ANSWER)
    ends = [token for token in ids_of(after_answer) if token in tokenizer.added_tokens_decoder]
    if not (ends and before_question and before_answer):
        return None
    return ChatFrame(ids_of(before_question), ids_of(before_answer), ends[0])


def chat_tokenizer(folder: Path) -> Any:
    """Of a model's folder, for a corpus that has chats."""
    if not (folder / "model.pt").exists():
        raise LptError("Chats need a model's chat template, and a tokenizer alone has none. Name the model.")
    from lpt_fairseq.models.store import read_description  # imports fairseq

    description = read_description(folder)
    tokenizer = _tokenizer_with_template(description) if description.traits.objective == "clm" else None
    if tokenizer is None:
        raise LptError(
            "These files hold chats, and the model is no decoder with a chat template. Start from a chat "
            "model, or put a chat_template.jinja in the model's folder, or give it plain text."
        )
    return tokenizer


def _tokenizer_with_template(description: Description) -> Any:
    files = description.original_files
    settings = files.get("tokenizer_config.json", b"")
    if b"chat_template" not in settings and not any(name.startswith("chat_template") for name in files):
        return None  # without loading the tokenizer, which takes seconds
    with TemporaryDirectory() as folder, calling_transformers("the model's tokenizer") as library:
        for name, content in files.items():
            (Path(folder) / Path(name).name).write_bytes(content)
        tokenizer = library.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusts_remote_code())
    return tokenizer if tokenizer.chat_template else None
