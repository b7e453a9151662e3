"""From the jobs, plans and ledgers that earlier releases stored to today's records.

Each function takes a record as it was read, and returns it as today's code would have written it. Nothing is
written back. So a kill can't harm a run, a run that is read-only opens, and no job's folder is renamed.
"""

from typing import Any

Record = dict[str, Any]

# What 402a366 and bc8f0fe did where the user had set nothing. They left these values out of their records.
_TRAIN = {
    "tokens_per_sample": 128,
    "batch_size": 32,
    "lr": 5e-4,
    "lr_scheduler": "polynomial_decay",
    "optimizer": "lifelong_adamw",
    "clip_norm": 1,
    "seed": 1,
}
_FINETUNE = {
    "optimizer": "lifelong_adamw",
    "lr": 2e-5,
    "clip_norm": 1,
    "batch_size": 16,
    "batch_size_valid": 64,
    "max_epoch": 10,
    "patience": 3,
}
_COMPONENTS: dict[str, Record] = {
    "logit_kd": {"kd_temperature": 1},
    "simcse": {"contrastive_temperature": 0.05},
    "contrastive_kd": {"contrastive_temperature": 0.05},
    "seed_kd": {"seed_queue_size": 4096, "seed_teacher_temperature": 0.01, "seed_student_temperature": 0.2},
    "ewc": {"ewc_decay": 1, "ewc_examples": 256},
    "output_kd": {"output_kd_examples": 16},
    "adaptation laplace": {
        "laplace_weight": 36,
        "laplace_growth": 1,
        "laplace_examples": 256,
        "laplace_every": 1,
    },
    "adaptation lora": {"lora_rank": 8, "lora_alpha": 16},
    "adaptation adapter": {"adapter_reduction": 16},
}
_METHODS: dict[str, Record] = {
    "er": {"replay": True},
    "logit_kd": {"replay": True, "loss_terms": {"logit_kd": 1}},
    "logit_kd_first": {"replay": True, "loss_terms": {"logit_kd": 1}, "teacher": "first"},
    "rep_kd": {"replay": True, "loss_terms": {"rep_kd": 1}},
    "contrastive_kd": {"replay": True, "loss_terms": {"simcse": 1, "contrastive_kd": 1}},
    "seed_kd": {"replay": True, "loss_terms": {"simcse": 1, "seed_kd": 1}},
    "seed_logit_kd": {"replay": True, "loss_terms": {"simcse": 1, "seed_kd": 1, "logit_kd": 1}},
    "ewc": {"loss_terms": {"ewc": 1}},
    "recommended": {
        "replay": True,
        "replay_share": 0.0625,
        "loss_terms": {"logit_kd": 2},
        "later_steps": {"distill_share": 0, "average_share": 0.25},
    },
    "laplace": {
        "adaptations": ["laplace"],
        "later_rate": 4,
        "replay_on_request": True,
        "replay_share": 0.0625,
    },
}
_DEFAULTS = {
    "protect": "none",
    "own_sample": {},
    "rate_by_tolerance": 0,
    "lora_rate": 1,
    "train": _TRAIN,
    "later_rate_scales_any_rate": True,
    "later_rate_for_outputs": True,
    "examples": {},
    "most_passes": 1,
    "decoder_length": {},
    "warm_up_share": 0,
    "replay": {"size": 100_000, "every": 10},
    "score_matrix": "full",
    "new_head": {"updates": 200, "lr": 2e-3},
    "output_protection": {"output_kd": 10},
    "finetune": _FINETUNE,
    "finetune_seeds": [1, 2, 3],
    "components": {name: value for options in _COMPONENTS.values() for name, value in options.items()},
    "methods": _METHODS,
}

_RENAMED_SETTINGS = {
    "prepare": {"name": "step", "data_bin": "shard_content"},
    "labelled": {"kind": "task_kind"},
    "finetune": {"kind": "task_kind"},
    "inherit": {"job": "original_key"},
}
_NUMBERED_INPUTS = {  # other0, other1, ... are now one list
    "prepare": ("other", "earlier_steps"),
    "hashtags": ("other", "steps"),
    "train": ("mixed", "mixed"),
    "score": ("more", "corpora"),
}


def job(record: Record) -> Record:
    """job.json, or a job in a plan, of format 1."""
    kind = record["kind"]
    renamed = {"term_sources": "source_digests", **_RENAMED_SETTINGS.get(kind, {})}
    settings = {renamed.get(name, name): value for name, value in record["settings"].items()}
    inputs = dict(record["inputs"])
    if kind in _NUMBERED_INPUTS:
        prefix, name = _NUMBERED_INPUTS[kind]
        count = sum(role.rstrip("0123456789") == prefix for role in inputs)
        inputs[name] = [inputs.pop(f"{prefix}{place}") for place in range(count)]
    if kind == "score":
        inputs["corpora"].insert(0, inputs.pop("data"))
    if kind == "memory":
        settings.setdefault("policy", "uniform")
    if kind in ("train", "protect", "finetune"):
        settings["options"] = _all_options(kind, settings)
    return record | {"settings": settings, "inputs": inputs}


def _all_options(kind: str, settings: Record) -> Record:
    options = dict({"train": _TRAIN, "finetune": _FINETUNE}.get(kind, {}))
    adaptations = [*settings.get("adaptations", []), *(["adapter"] if settings.get("adapter") else [])]
    for component in [*settings.get("loss_terms", {}), *(f"adaptation {name}" for name in adaptations)]:
        if component not in settings.get("source_digests", {}):  # or else it is a plug-in's, of that name
            options |= _COMPONENTS.get(component, {})
    options |= settings.get("options", {})
    options.pop("ddp_backend", None)
    if kind == "train":
        options.setdefault("global_batch_size", options["batch_size"])
    return options


def job_result(result: Record, stored_job: Record) -> Record:
    """done.json of format 1. `stored_job` is its job, in today's format."""
    if stored_job["kind"] == "import":
        return {"traits": {}} | result  # 402a366 took only our own encoder
    if stored_job["kind"] == "score":
        first = stored_job["inputs"]["corpora"][0]
        return result | {"by_corpus": {first: result["scores"], **result.get("more_scores", {})}}
    return result


def plan(record: Record) -> Record:
    """plan.json of format 1 or 2."""
    jobs = {name: job(stored) for name, stored in record["jobs"].items()}
    scores = []
    for score in record["scores"]:
        corpora = jobs[score["job"]]["inputs"].get("corpora")
        scores.append(score | {"data": score.get("data") or corpora[0]} if corpora else score)
    lengths = [stored["settings"]["length"] for stored in jobs.values() if stored["kind"] == "score"]
    chains = []
    for chain in record["chains"]:
        stages = []
        for stage in chain["stages"]:
            stages.append(stage | {"adaptations": jobs[stage["model"]]["settings"].get("adaptations", [])})
        start = chain["start"] | {"scored_length": next(iter(lengths), None)}
        start["is_from_scratch"] = jobs[start["model"]]["kind"] == "new_model"
        chains.append(chain | {"start": start, "stages": stages})
    return record | {"jobs": jobs, "scores": scores, "chains": chains, "defaults": _DEFAULTS}


def history(ledger: Record, stored_plan: Record | None) -> Record:
    """updates.json of format 1, with the plan.json that lay beside it, if any."""
    accepted = [_attempt(attempt, place - 1) for place, attempt in enumerate(ledger["accepted"])]
    head = len(accepted) - 1
    rejected = [_attempt(attempt, head) | {"plan": None} for attempt in ledger["rejected"]]
    attempts = [*accepted, *rejected]

    stages = stored_plan["chains"][0]["stages"] if stored_plan else []
    if len(stages) > len(accepted):  # its last step is rejected or unfinished
        last = ledger["rejected"][-1] if rejected else {}
        if last.get("job") == stages[-1]["model"]:
            attempts[-1]["plan"] = "plan.json"
        else:
            unfinished = {"step": stages[-1]["step"], "files": [], "settings": {}, "job": stages[-1]["model"]}
            attempts.append(_attempt(unfinished, head))
    return {"attempts": attempts, "head": head if accepted else None}


def _attempt(attempt: Record, parent: int) -> Record:
    return attempt | {"parent": parent if parent >= 0 else None, "plan": "plan.json"}
