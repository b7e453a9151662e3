"""Reading a run's results out of its job folders. Imports no torch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.evaluation.metrics import OBJECTIVES, loss_metric
from lpt_fairseq.jobs.folder import JobFolder, Outcome
from lpt_fairseq.jobs.journal import Journal
from lpt_fairseq.runs.history import load_plan
from lpt_fairseq.runs.plan import Chain, EarlierScore, Plan, is_run
from lpt_fairseq.runs.records import BASE, Cost, CurvePoint, Downstream, Missing, Records, Result, Summary
from lpt_fairseq.runs.status import DONE, job_states

Done = dict[str, Outcome]  # by the job's name


def gather(run: Path) -> Records:
    """The records of the jobs that are done."""
    plan = load_plan(run)
    done: Done = {}
    missing = []
    for name, state in job_states(run, plan).items():
        if state.state == DONE:
            done[name] = JobFolder(run, name).result()
        else:
            missing.append(Missing(plan.jobs[name].label, state.state))

    variants = []
    for variant in plan.variants:
        labelled = plan.labelled[variant.name]
        downstream = [_with_summary(task, done.get(labelled[task.name])) for task in variant.downstream]
        variants.append(replace(variant, downstream=downstream))
    devices = {result.get("device") for result in done.values()}
    return Records(
        Summary(plan.title, plan.model, variants, missing, sorted(filter(None, devices))),
        [*_inherited_results(plan), *_results(plan, done)],
        [cost for chain in plan.chains for cost in _costs(chain, done)],
        [point for chain in plan.chains for point in _curves(run, chain, done)],
    )


def _with_summary(task: Downstream, prepared: Outcome | None) -> Downstream:
    if prepared is None:
        return task
    summary = prepared["summary"]
    note = " ".join(filter(None, [task.note, *summary["notes"]]))
    return replace(
        task, test_size=summary["sizes"]["test"], baseline=summary["baseline"]["scores"], note=note
    )


def _inherited_results(plan: Plan) -> Iterator[Result]:
    """Those of `continue_from`, as the past of each method that goes on from there."""
    for chain in plan.chains:
        if chain.role == "continual":
            objective = chain.start.traits.objective
            for old in chain.start.scores:
                where = (chain.method, chain.variant, old.after, objective, old.dataset)
                yield Result(*where, loss_metric(objective), chain.seed, None, old.value)


def _results(plan: Plan, done: Done) -> Iterator[Result]:
    for score in plan.scores:
        if score.job not in done:
            continue
        for metric, value in plan.scores_of(score, done[score.job]).items():
            where = (score.method, score.variant, score.after, score.kind, score.dataset)
            yield Result(*where, metric, score.pretrain_seed, score.finetune_seed, value)


def _costs(chain: Chain, done: Done) -> Iterator[Cost]:
    for stage in chain.stages:
        if stage.training in done:
            trained = done[stage.training]
            kept = [done.get(name, {}) for name in (stage.model, stage.memory, stage.older_teacher) if name]
            yield Cost(
                chain.method,
                chain.variant,
                stage.step,
                chain.seed,
                seconds=trained["seconds"],
                tokens=trained["tokens"],
                peak_memory_bytes=trained["peak_memory_bytes"],
                stored_bytes=sum(result.get("needed_bytes", 0) for result in kept),
            )


def _curves(run: Path, chain: Chain, done: Done) -> Iterator[CurvePoint]:
    for stage in chain.stages:
        if stage.training in done:
            curve = done[stage.training]["curve"]
        else:
            curve = Journal.read(JobFolder(run, stage.training).journal).curve
        for update, loss in curve:
            yield CurvePoint(chain.method, chain.variant, stage.step, chain.seed, update, loss)


def earlier_scores(run: Path, plan: Plan, chain: Chain) -> list[EarlierScore]:
    """One chain's losses, for a run that goes on from it."""
    metric = loss_metric(chain.start.traits.objective)
    return chain.start.scores + [
        EarlierScore(
            score.after, score.dataset, plan.scores_of(score, JobFolder(run, score.job).result())[metric]
        )
        for score in plan.scores
        if (score.method, score.variant, score.pretrain_seed) == (chain.method, chain.variant, chain.seed)
        and score.kind in OBJECTIVES
        and JobFolder(run, score.job).done
    ]


def choose_checkpoint(model: Path, choice: Mapping[str, Any]) -> Path:
    """`model` is a run, one of whose models `choice` names, or else a model itself."""
    if is_run(model):
        return find_checkpoint(model, **choice)
    for name in choice:
        flag = "--" + name.replace("_", "-")
        raise LptError(f"{flag} chooses among the models of a run, but {model} is not a run folder.")
    return model


def find_checkpoint(
    run: Path,
    method: str | None = None,
    step: str | None = None,
    variant: str | None = None,
    seed: int | None = None,
    dataset: str | None = None,
    finetune_seed: int | None = None,
) -> Path:
    """A method's model.pt after a step (by default the last), or its folder fine-tuned on `dataset`."""
    plan = load_plan(run)
    if method == BASE or step == BASE:
        chains = plan.chains_with(None, variant, seed)
        if len({chain.start.model for chain in chains}) != 1:
            raise LptError("Name the variant and the seed of one of the run's starting models.")
        name, step = chains[0].start.model, BASE
    else:
        _, stage = plan.find(method, step, variant, seed)
        name, step = stage.model, stage.step
    if dataset is not None:
        name = _finetuned(plan, name, step, dataset, finetune_seed)
    folder = JobFolder(run, name)
    if not folder.done:
        raise LptError(f"The job `{plan.jobs[name].label}` is not done. See `lpt status {run}`.")
    if dataset is None and not folder.weights.exists():
        raise LptError(f"The weights after {step} have been pruned. Choose a later step.")
    if not folder.weights.exists():
        raise LptError("The fine-tuned weights were not kept. Run again with finetune.keep_weights=true.")
    return folder.weights if dataset is None else folder.model


def _finetuned(plan: Plan, model: str, step: str, dataset: str, seed: int | None) -> str:
    scores = [
        score
        for score in plan.scores
        if score.finetune_seed is not None and plan.jobs[score.job].starting_model == model
    ]
    for score in scores:
        if score.dataset == dataset and seed in (None, score.finetune_seed):
            return score.job
    known = ", ".join(dict.fromkeys(f"{score.dataset} (seed {score.finetune_seed})" for score in scores))
    raise LptError(
        f"The model after {step} has no such fine-tuning on {dataset!r}."
        f"{nearest(dataset, {score.dataset for score in scores} - {dataset})} It has: {known or 'none'}."
    )
