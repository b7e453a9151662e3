"""The tasks `lifelong_mlm` and `lifelong_clm`: pretraining on one time step, with replay."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from fairseq.data.iterators import EpochBatchIterator
from fairseq.distributed.utils import get_global_rank, get_global_world_size

from lpt_fairseq.compat.guarded import Resumed
from lpt_fairseq.compat.trainer import step_unless_overflowed
from lpt_fairseq.criterions.lifelong_mlm import LifelongCriterion
from lpt_fairseq.data.fixed_shapes import with_fixed_shape
from lpt_fairseq.data.loading import MicroBatches, UpdateIterator, ValidationSet, batches_of
from lpt_fairseq.data.masked_lm import STANDARD, MaskedLM, Masking
from lpt_fairseq.data.memory import Memory, check_new_memory
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.replay import ReplayMix
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.memory_policy import update_memory
from lpt_fairseq.methods.suitability import check_suited
from lpt_fairseq.models.allocator import suit_allocator_to
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.opening import objective_of
from lpt_fairseq.tasks import graphs
from lpt_fairseq.tasks.base import LifelongTask
from lpt_fairseq.tasks.holding import Holding
from lpt_fairseq.tasks.hooks import Hooks
from lpt_fairseq.tasks.lifelong_mlm_options import build_components, check_config, masking_of, mixed_steps
from lpt_fairseq.tasks.resuming import FINGERPRINT, START, check_same_run
from lpt_fairseq.tasks.sharded_optimizer import remove_unneeded_moments

logger = logging.getLogger(__name__)


class LifelongMLMTask(LifelongTask):
    objective_name: ClassVar[str] = "mlm"

    def __init__(self, cfg: Any) -> None:
        check_config(cfg, self.objective_name)
        step = open_step(cfg.data, cfg.time_step or None)
        super().__init__(cfg, step.dictionary)
        self.step = replace(step, examples=cfg.examples or step.examples)
        self.length = cfg.tokens_per_sample
        self.previous_memory = Path(cfg.replay_memory) if cfg.replay_memory else None
        self.adaptations, self.memory_policy = build_components(cfg)
        self.resume_fingerprint: dict[str, Any] = {}
        self.hooks: Hooks | None = None  # in training
        self.holding: Holding  # likewise

    @cached_property
    def objective(self) -> Objective:
        return self._objective(masking_of(self.cfg))

    @cached_property
    def validation_objective(self) -> Objective:
        """The same for every run, so that their losses compare."""
        return self._objective(STANDARD)

    def _objective(self, masking: Masking) -> Objective:
        if self.description is None:  # a stock fairseq model has none
            return MaskedLM(self.vocabulary, masking)
        return objective_of(self.description, self.vocabulary, self.length, masking)

    # The model

    def describe(self, description: Description) -> Description:
        if description.head is not None:
            return replace(description, head=None)
        objective = description.traits.objective
        if objective != self.objective_name:
            kind = "a decoder" if objective == "clm" else "a masked language model"
            raise LptError(f"This model is {kind}. Train it with --task lifelong_{objective}.")
        check_suited([type(each) for each in self.adaptations], description.traits, {})
        for adaptation in self.adaptations:
            description = adaptation.describe(description)
        if description.traits.needs_head:
            raise LptError(
                "This model's LM head is new, and its random gradients would damage the body. "
                "First fit the head in a step of its own, with --adaptations new_head."
            )
        return description.after_step_with([adaptation.registered_as for adaptation in self.adaptations])

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.dropouts = {name: getattr(cfg, name, None) for name in ("dropout", "attention_dropout")}
        self.model = model = super().build_model(cfg, from_checkpoint)
        if self.length > model.max_positions():
            raise LptError(
                f"The model takes at most {model.max_positions()} tokens. Lower --tokens-per-sample."
            )
        if isinstance(model, Backbone):
            model.use_adapter(self.step.name)
        if not from_checkpoint:
            for adaptation in self.adaptations:
                adaptation.prepare_model(model)
        return model

    def build_criterion(self, cfg: Any, **options: Any) -> Any:
        criterion = super().build_criterion(cfg, **options)
        if isinstance(criterion, LifelongCriterion) and not isinstance(self.model, Backbone):
            raise LptError(
                "This criterion needs --arch lifelong_roberta, which loads stock RoBERTa checkpoints."
            )
        return criterion

    # Training

    @property
    def is_sharded(self) -> bool:
        return self.cfg.shard and get_global_world_size() > 1

    def place_model(self, model: Any, device: torch.device) -> None:
        if self.is_sharded and not isinstance(model, Backbone):
            raise LptError("--shard needs --arch lifelong_model.")
        if self.is_sharded and self.cfg.write_memory and self.memory_policy.needs_model:
            raise LptError("This memory policy needs the whole model. Leave out --shard.")
        if self.is_sharded:
            logger.info(f"sharding the model over {get_global_world_size()} ranks")
        suit_allocator_to(model, self.is_sharded)
        self.holding = Holding(model, self.start, self.adaptations, self.is_sharded)
        self.holding.place(device)

    def before_loading(self, criterion: Any, resumed: Resumed | None) -> None:
        self.load_dataset("train")
        self.resume_fingerprint = self._fingerprint(criterion)
        if resumed is not None:
            check_same_run(resumed, self.resume_fingerprint)

        terms = []
        if isinstance(criterion, LifelongCriterion):
            criterion.load_teacher(self.model)
            terms = list(criterion.terms.values())
            components = [type(each) for each in (*terms, *self.adaptations)]
            check_suited(
                components, self.model.description.traits, self.dropouts | {"shard": self.is_sharded}
            )
        examples = partial(batches_of, self.step, self.objective, self.length, seed=self.cfg.seed)
        self.hooks = Hooks(
            StepContext(self.model, self.start, examples, length=self.length), self.adaptations, terms
        )
        self._check_last_update_is_known(self.hooks)
        if self.cfg.cuda_graphs:
            self._use_graphs(criterion)

        if self._writes_memory:
            check_new_memory(Path(self.cfg.write_memory), self.step, self.previous_memory)
            if not self.memory_policy.needs_model:  # written now, a fault in it costs no training time
                self._write_memory(model=None)

    @property
    def needs_starting_weights(self) -> bool:
        return self.hooks is not None and bool(self.hooks.components)

    @property
    def loads_weights_itself(self) -> bool:
        return self.holding.low_rank is not None

    def load_starting_weights(self, model: Any) -> None:
        self.holding.load_starting_weights()

    def before_training(self, resumed: Resumed | None) -> None:
        assert self.hooks is not None
        if resumed is None:
            states = self.hooks.inherited_states()
        else:
            states = resumed.task_state.get("description", {}).get("term_states", {})
            self.hooks.step.updates = resumed.updates
        self.hooks.before_training(states, "cuda" if self.on_gpu else "cpu")
        if resumed and self.loads_weights_itself:
            self.holding.load_trained_weights(resumed)

    def after_loading(self, optimizer: Any, resumed: Resumed | None) -> None:
        self.holding.load_optimizer(optimizer, resumed)

    def _use_graphs(self, criterion: Any) -> None:
        scales_loss = self.cfg.amp or self.cfg.fp16
        if reason := graphs.why_no_graphs(self.model, criterion, self.on_gpu, scales_loss):
            logger.info(f"training without CUDA graphs: {reason}")
            return
        micro_batches = self.cfg.max_update * self.cfg.update_freq[0]
        graphs.tune(self.model, criterion, micro_batches)
        self.datasets["train"].reshape = partial(
            with_fixed_shape, length=self.length, target_share=self.cfg.mask_prob
        )
        self.graphed = graphs.GraphedSteps(self.model, criterion)

    def before_clipping(self, gradient_scale: float | None) -> None:
        assert self.hooks is not None
        self.hooks.add_penalties(gradient_scale)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        assert self.hooks is not None
        if not step_unless_overflowed(optimizer):
            return
        self.hooks.step.rate = optimizer.get_lr()
        updates = update_num + 1
        last = updates == self.cfg.max_update
        if last and self.graphed:  # the hooks may run the model
            self.graphed.drop_graphs()
        self.hooks.after_update(updates, last)
        if last and self._writes_memory and self.memory_policy.needs_model:
            self._write_memory(self.model.eval())  # before the last checkpoint, so that a kill can't lose it

    def before_saving(self, optimizer: Any, updates: int) -> dict[str, Any]:
        save_dir = Path(self.cfg.save_dir)
        entries, task_state = self.holding.to_save(optimizer, save_dir, updates, self.cfg.only_changes)
        if self.description is not None and self.hooks is not None:
            self.description = replace(self.description, term_states=self.hooks.states())
        return entries | {"task_state": self.state_dict() | task_state}

    def after_saving(self, updates: int) -> None:
        remove_unneeded_moments(Path(self.cfg.save_dir), updates)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), FINGERPRINT: self.resume_fingerprint, START: str(self.start or "")}

    def _fingerprint(self, criterion: Any) -> dict[str, Any]:
        """What a resumed run must keep. The keys are stored, and are shown in the error."""
        batches = self.datasets["train"]
        return {
            "time step": self.step.name,
            "data": self.step.digest,
            "example length": self.length,
            "kind of example": self.step.examples,
            "whole batch": batches.whole_batch,
            "seed": self.cfg.seed,
            "replay interval": batches.mix.every,
            "replay share": batches.mix.share,
            "mixture": [str(share) for _, share in batches.mix.others],
            "adapter": self.cfg.adapter,
            "set of adaptations": self.cfg.adaptations or None,
            "set of loss terms": getattr(criterion, "weights", {}),
        }

    def _check_last_update_is_known(self, hooks: Hooks) -> None:
        waiting = hooks.inheriting()
        if self.cfg.write_memory and self.memory_policy.needs_model:
            waiting.append(self.memory_policy.registered_as)
        if waiting and not self.cfg.max_update:
            raise LptError(f"{waiting[0]} must know which update is the last. Pass --max-update.")

    @property
    def _writes_memory(self) -> bool:
        return bool(self.cfg.write_memory) and get_global_rank() == 0

    def _write_memory(self, model: Backbone | None) -> None:
        memory = update_memory(
            self.memory_policy,
            Path(self.cfg.write_memory),
            self.step,
            self.validation_objective,
            model,
            previous=self.previous_memory,
            length=self.length,
            size=self.cfg.memory_size,
            seed=self.cfg.seed,
        )
        logger.info(f"wrote {len(memory)} examples of {len(memory.shards)} steps to {memory.folder}")

    # The data

    def load_dataset(self, split: str, **unused: Any) -> None:
        if split in self.datasets:
            return
        if split == "train":
            self.datasets[split] = self._training_data()
        elif split == "valid":
            self.datasets[split] = ValidationSet(self.step, self.validation_objective, self.length)
        else:
            raise LptError(f"A time step has the splits train and valid, not {split!r}.")

    def _training_data(self) -> MicroBatches:
        cfg = self.cfg
        if not cfg.batch_size or cfg.batch_size < 1:
            raise LptError("This task counts in examples. Pass --batch-size, not --max-tokens.")
        memory = None
        if self.previous_memory is not None:
            memory = Memory.read(self.previous_memory)
            memory.check_dictionary(self.vocabulary, self.step.dictionary)
        others = mixed_steps(cfg.mix_with)
        for other, _ in others:
            if Vocabulary.read(other.dictionary).digest != self.vocabulary.digest:
                raise LptError(
                    f"{other.dictionary} differs from {self.dictionary_path}. Mix one stream's steps."
                )

        for step in (self.step, *(other for other, _ in others)):
            for shard in step.train:
                shard.check_ids(len(self.vocabulary))

        mix = ReplayMix(
            self.step,
            memory,
            length=self.length,
            every=cfg.replay_every,
            share=cfg.replay_share,
            seed=cfg.seed,
            others=others,
        )
        corpora = [mix.stream, *(examples for examples, _ in mix.others)]
        if not all(examples.per_pass for examples in corpora):
            raise LptError(
                f"A corpus of {self.step.name!r} has no training text. Prepare it from one that has."
            )
        per_update = cfg.update_freq[0] * get_global_world_size()
        return MicroBatches(mix, self.objective, cfg.batch_size, per_update)

    def has_sharded_data(self, split: str) -> bool:
        return False  # the dataset moves from shard to shard by itself

    def get_batch_iterator(
        self,
        dataset: MicroBatches | ValidationSet,
        max_sentences: int | None = None,
        num_shards: int = 1,
        shard_id: int = 0,
        num_workers: int = 0,
        epoch: int = 1,
        **_: Any,
    ) -> Any:
        if isinstance(dataset, MicroBatches):
            # On a CPU a worker would take its time from the same cores, and loading takes under 1% of it.
            workers = num_workers if self.on_gpu else 0
            return UpdateIterator(dataset, epoch, shard_id, num_shards, workers)
        batches = dataset.batches(max_sentences or 32)
        return EpochBatchIterator(
            dataset, dataset.collater, batches, num_shards=num_shards, shard_id=shard_id
        )


class LifelongCLMTask(LifelongMLMTask):
    objective_name = "clm"
