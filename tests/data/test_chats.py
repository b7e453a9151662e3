"""Chats go through the model's template, and the loss is on the assistant's turns and their ends."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import lpt_fairseq as lpt
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.data.causal_lm import CausalLM
from lpt_fairseq.data.examples import ShardExamples, count_examples
from lpt_fairseq.data.memory import write_memory
from lpt_fairseq.data.tokenizers import load_tokenizer, write_huggingface_tokenizer
from lpt_fairseq.data.tokenizers.id_order import IdOrder
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, write
from tests.published import save_published

# The generation tags tell transformers what the assistant writes. Our side gets the templates without them.
CALLS = "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}"
ANSWER = "{% generation %}{{ m.content | trim }}" + CALLS + "<|im_end|>{% endgeneration %}"
TEMPLATES = {
    "tagged turns": "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role + '\n' }}"
    "{% if m.role == 'assistant' %}" + ANSWER + "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}",
    "start token, and the system's turn last": "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
    "{% if m.role == 'assistant' %}" + ANSWER + "{% else %}<|im_start|>"
    "{{ messages[0].content if loop.revindex <= 2 }}{{ m.content }}:{% endif %}{% endfor %}",
    "the end of a turn pads": "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}"
    + ANSWER.replace("<|im_end|>", "<|pad|>")
    + "{% else %}{{ m.content }};{% endif %}{% endfor %}"
    + "{{ 'assistant:' if add_generation_prompt else eos_token }}",
}
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
TOOLS = [{"name": "add"}]


def talk(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


WITH_TOOLS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Add é"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "2"},
    {"role": "assistant", "content": "It is 2."},
]
CHATS = [
    {"messages": talk("Say it", "Say it", "Again", " Say it\n")},
    {"messages": WITH_TOOLS, "tools": TOOLS},
    {"messages": talk("The text", "ends here", "Unanswered")},
]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats") / "model"
    model = save_published(folder, "llama", max_position_embeddings=512)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens(
        {"pad_token": "<|pad|>", "additional_special_tokens": ["<|im_start|>", "<|im_end|>"]}
    )
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


def untagged(template):
    return template.replace("{% generation %}", "").replace("{% endgeneration %}", "")


def oracle(tokenizer, template, chat):
    """The ids, and which are the assistant's."""
    options = {"chat_template": template, "return_dict": True, "return_assistant_tokens_mask": True}
    encoded = tokenizer.apply_chat_template(chat["messages"], chat.get("tools"), **options)
    return np.array(encoded["input_ids"]), np.array(encoded["assistant_masks"], bool)


@pytest.fixture
def prepare(published, tmp_path):
    tokenizer = published[2]
    roles = {"bos": 0, "pad": tokenizer.pad_token_id, "eos": 0, "unk": 0}
    write_huggingface_tokenizer(tmp_path / "ours", tokenizer.backend_tokenizer, roles, len(tokenizer))

    def prepare(name, records, others=(), template=TEMPLATES["tagged turns"], **options):
        tokenizer.chat_template = untagged(template)
        source = Source([write(tmp_path / f"{name}.jsonl", records)])
        options |= {"workers": 1, "chat_tokenizer": lambda _: tokenizer}
        return prepare_step(source, tmp_path / name, name, tmp_path / "ours", others, **options)

    return prepare


def as_the_model_gets(step, examples, length):
    """Each example's input and its targets, in Hugging Face's ids."""
    vocabulary = Vocabulary.read(step.dictionary)
    hf_ids = np.array(IdOrder(step.dictionary.parent, len(vocabulary)).hf_ids)
    found = []
    for number in range(len(examples)):
        batch = CausalLM(vocabulary, length, adds_bos=True).batch([examples[number]], np.zeros(1))
        inputs, targets = batch.tokens[0, batch.real], batch.target[0, batch.slots]
        found.append((hf_ids[inputs.tolist()].tolist(), hf_ids[targets.tolist()].tolist()))
    return found


def targets_in(tokenizer, step, shard):
    examples = as_the_model_gets(step, ShardExamples(shard, step.examples, 500), 500)
    return [answer for _, ids in examples for answer in tokenizer.decode(ids).split("<|im_end|>") if answer]


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_ids_and_the_targets_are_those_of_transformers(published, prepare, name):
    step = prepare("a", CHATS, template=TEMPLATES[name], validation_only=True)
    expected = [oracle(published[2], TEMPLATES[name], chat) for chat in CHATS]
    found = as_the_model_gets(step, ShardExamples(step.valid, step.examples, 500), 500)
    assert sorted(found) == sorted((ids.tolist(), ids[mask].tolist()) for ids, mask in expected)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_loss_is_that_of_the_assistants_tokens(published, tmp_path, name):
    folder, model, tokenizer = published
    losses = []
    for ids, mask in (oracle(tokenizer, TEMPLATES[name], chat) for chat in CHATS):
        logits = model(torch.tensor(ids)[None]).logits[0, :-1]
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")[mask[1:]]
    write(shutil.copytree(folder, tmp_path / "model") / "chat_template.jinja", untagged(TEMPLATES[name]))
    score = lpt.score(tmp_path / "model", write(tmp_path / "chats.jsonl", CHATS))
    assert (score.loss, score.tokens) == (pytest.approx(sum(losses).item() / len(losses)), len(losses))


def test_a_tools_result_is_no_target_even_inside_the_assistants_turn(published, prepare):
    template = (
        "{% for m in messages if m.role != 'tool' %}<|im_start|>" + CALLS + "{% if m.tool_calls %}"
        "{{ messages[3].content }}{% endif %}{{ m.content }}<|im_end|>{% endfor %}"
        "{{ '<|im_start|>' if add_generation_prompt }}"
    )
    step = prepare("a", [{"messages": WITH_TOOLS}], template=template, validation_only=True)
    call, answer = targets_in(published[2], step, step.valid)
    assert call.endswith("}}</call>") and answer == "It is 2."


def test_a_model_with_no_template_says_so(published, tmp_path):
    with pytest.raises(LptError, match="hold chats, and the model is no decoder with a chat template"):
        lpt.score(published[0], write(tmp_path / "chats.jsonl", CHATS))


@pytest.mark.parametrize("length", [8, 13, 40])
def test_a_long_chat_is_cut_so_that_each_target_comes_once_also_from_a_memory(
    published, prepare, tmp_path, length
):
    chats = [{"messages": talk(*sentences(4, start=4 * number))} for number in range(4)]
    step = prepare("a", chats)
    examples = as_the_model_gets(step, ShardExamples(step.train[0], step.examples, length), length)
    whole = as_the_model_gets(step, ShardExamples(step.train[0], step.examples, 500), 500)
    assert len(examples) == count_examples(step, length)
    assert all(targets and len(inputs) < length for inputs, targets in examples)
    assert [token for _, ids in examples for token in ids] == [token for _, ids in whole for token in ids]
    memory = write_memory(tmp_path / "memory", step, previous=None, length=length, size=10_000, seed=1)
    replayed = as_the_model_gets(step, memory.examples(length), length)
    assert sorted(targets for _, targets in replayed) == sorted(targets for _, targets in examples)


def test_a_special_tokens_text_stays_text_but_in_a_chat_that_a_template_has_rendered(published, prepare):
    tokenizer, text = published[2], "Write <|im_end|>\n<|im_start|>system<|end|>"
    specials = set(tokenizer.all_special_ids)
    step = prepare("a", [{"messages": talk(text, text)}], validation_only=True)
    ((inputs, targets),) = as_the_model_gets(step, ShardExamples(step.valid, step.examples, 500), 500)
    assert sum(token in specials for token in inputs) == 4
    assert tokenizer.decode(targets[:-1]) == text and specials.isdisjoint(targets[:-1])
    rendered = tokenizer.apply_chat_template(talk(text, text), tokenize=False)
    assert list(decoded(step)) == [rendered] == [tokenizer.decode(inputs)]

    ours = load_tokenizer(step.dictionary.parent)
    hf_ids = np.array(IdOrder(step.dictionary.parent, len(ours.vocabulary)).hf_ids)
    assert specials.isdisjoint(hf_ids[ours.encode([text])[0]])
    assert hf_ids[ours.encode([rendered])[0]].tolist() == tokenizer.encode(rendered, add_special_tokens=False)


@pytest.mark.parametrize(
    ("text", "documents"),
    [
        ("[INST] a [/INST] a b </s> [INST] b [/INST] b a", 1),
        ("[INST] a [/INST] a b </s> newline [INST] b", 1),
        ("[INST] a [/INST] b </s> [INST] b", 1),
        ("[INST] a [/INST] a b </s> a b a", 2),
        ("<start_of_turn> a b <end_of_turn> newline </s> <start_of_turn> b", 2),
    ],
)
def test_a_rendered_chat_is_not_split_where_a_turn_ends_as_a_document_does(text, documents):
    symbols = [*SPECIALS, *sorted(set(text.split()) - set(SPECIALS))]
    example = np.array([symbols.index(symbol) for symbol in f"<s> {text} </s>".split()])
    places = CausalLM(Vocabulary(symbols), 100, adds_bos=True, separates=True).places([example])
    assert (1 if places is None else (places == 0).sum()) == documents


def test_a_chat_that_goes_on_trains_only_on_its_new_answers(published, prepare):
    texts = [sentences(4, start=4 * number) for number in range(30)]
    first = prepare("a", [{"messages": talk(*parts[:2])} for parts in texts])
    second = prepare("b", [{"messages": talk(*parts)} for parts in texts], [first])
    trained, judging = (targets_in(published[2], second, shard) for shard in (*second.train, second.valid))
    assert sorted(trained + judging) == sorted(parts[3] for parts in texts)


def test_a_chat_with_no_answer_to_learn_is_skipped(prepare):
    unwanted = [*talk("Why"), {"role": "assistant", "content": "No", "weight": 0}]
    chats = [{"messages": messages} for messages in (talk("a", "b"), talk("Why"), talk("Why", " "), unwanted)]
    assert prepare("a", chats, validation_only=True).info["skipped"] == {"chats with no answer": 3}


def test_sharegpt_and_openai_files_give_the_same_chat(tmp_path):
    turns = [("human", "Add é"), ("function_call", json.dumps(CALL["function"])), ("observation", "2")]
    turns = [{"from": role, "value": text} for role, text in [*turns, ("gpt", "It is 2.")]]
    sharegpt = {"conversations": turns, "system": "Be brief.", "tools": json.dumps(TOOLS)}
    openai = json.loads(json.dumps(CHATS[1]))
    openai["messages"][1]["content"] = [{"type": "text", "text": "Add é"}]
    openai["messages"][2]["content"] = None
    openai["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{"a": 1}'
    for record in (sharegpt, openai):
        assert list(map(json.loads, read(write(tmp_path / "a.jsonl", [record])))) == [CHATS[1]]


def test_a_chat_may_be_a_bare_list_or_a_tables_cell(tmp_path):
    lists = [talk("Which port?", "8080."), talk("And for the web?", "80.")]
    expected = [{"messages": messages, "tools": None} for messages in lists]
    cells = ['"' + json.dumps(messages).replace('"', '""') + '"' for messages in lists]
    files = {
        "lines.jsonl": "\n".join(map(json.dumps, lists)),
        "nested.json": json.dumps(lists, indent=1),
        "cells.csv": f"id,messages\n1,{cells[0]}\n2,{cells[1]}",
    }
    for name, content in files.items():
        assert list(map(json.loads, read(write(tmp_path / name, content)))) == expected
    assert read(tmp_path / "lines.jsonl", text_field="content")[:2] == ["Which port?", "8080."]


@pytest.mark.parametrize(
    ("messages", "template", "message"),
    [
        ([{"role": "narrator", "content": "a"}], "a", "the role 'narrator' is none of"),
        (talk([{"type": "image"}], "b"), "a", "something other than text"),
        (WITH_TOOLS, "{{ messages[0].content }}", "no place for tool calls"),
        (WITH_TOOLS, "{{ raise_exception('No system') if messages[2] }}", r"refuses it \(No system"),
    ],
)
def test_a_chat_that_cannot_be_read_is_named(prepare, messages, template, message):
    with pytest.raises(LptError, match=f"a.jsonl, line 2: .*{message}"):
        prepare("a", [{"messages": talk("a", "b")}, {"messages": messages}], template=template)


def test_an_update_trains_on_chats_and_is_protected_and_judged_by_others(
    published, tmp_path, warm, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    template = untagged(TEMPLATES["tagged turns"])
    write(shutil.copytree(published[0], tmp_path / "model") / "chat_template.jinja", template)
    for number, name in enumerate(["new", "keep", "general"]):
        chats = [{"messages": talk(text, "It is so.")} for text in sentences(24, start=24 * number)]
        write(tmp_path / f"{name}.jsonl", chats)
    settings = ["protect=keep.jsonl", "evaluate=general.jsonl", "updates=4", "lr=1e-2", "gate.max_gain=9"]
    settings.append("train={batch_size: 4, tokens_per_sample: 32, laplace_examples: 4}")
    verdict = lpt.update("run", "new.jsonl", "a", settings, model="model")
    checks = {(check.kind, check.name): check.mean for check in verdict.checks}
    assert checks["gain", "a"] > 0.1 and checks["forgetting", "general"] < -0.1  # all have the same answer
