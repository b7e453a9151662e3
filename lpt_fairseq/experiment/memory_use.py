"""The memory that a way of training takes on each rank. docs/large.md holds it against measurements."""

from dataclasses import dataclass

from lpt_fairseq.jobs.train import Train
from lpt_fairseq.models.shape import FLOAT, Shape

PROCESS_BYTES = {False: 700e6, True: 1500e6}  # by whether it is a GPU: the libraries, or CUDA's context
LOGITS_BYTES = {False: 150e6, True: 1100e6}  # a few copies of one chunk
ACTIVATIONS = 1.2  # numbers that a token keeps for the backward pass, for each input and output of a map
SCRATCH_COPIES = 2  # of the embeddings, in the loss and in the pull
GATHERED_LAYERS = 4  # two that are in use, and their gradients


@dataclass(frozen=True)
class Way:
    micro_batch: int
    recomputes: bool = False  # gradient checkpointing
    is_sharded: bool = False


@dataclass(frozen=True)
class Load:
    """A job with its model and its machine."""

    job: Train
    shape: Shape
    is_rewritten: bool  # an earlier step has trained all weights, so they are no longer the starting model's
    ranks: int
    on_gpu: bool

    @property
    def start_bytes(self) -> int:
        """Of the model that it starts from, as that is stored."""
        return self.shape.float_bytes if self.is_rewritten else self.shape.stored_bytes

    def needed_bytes(self, way: Way) -> int:
        """Also for the step's other jobs. On CPUs those have the memory of all ranks."""
        return max(self.memory_bytes(way), self._on_one_gpu() if self.on_gpu else 0)

    def _on_one_gpu(self) -> int:
        """Measuring the curvature before the step and the drift after it. Neither is sharded."""
        job, shape = self.job, self.shape
        curvature = sum(component.memory_bytes(shape, is_low_rank=True) for component in job.components)
        protecting = self.start_bytes + curvature
        has_one_base = job.is_low_rank and not self.is_rewritten
        judging = shape.stored_bytes + (0 if has_one_base else shape.float_bytes)
        scratch = LOGITS_BYTES[True] + FLOAT * shape.outside_layers
        return round(PROCESS_BYTES[True] + max(protecting, judging) + scratch)

    def memory_bytes(self, way: Way) -> int:
        job, shape = self.job, self.shape
        shards = self.ranks if way.is_sharded else 1
        held = sum(component.memory_bytes(shape, job.is_low_rank) for component in job.components)
        shared_out = self._weights(way) + self._other_models(way) + held
        on_each_rank = job.footprint(shape).states + self._activations(way) + self._scratch(way)
        return round(PROCESS_BYTES[self.on_gpu] + shared_out / shards + on_each_rank)

    def _weights(self, way: Way) -> float:
        """With their gradients and Adam's two moments."""
        copies = 4.0
        if self.ranks > 1 and not way.is_sharded:
            copies += 1  # in which the gradients are averaged
        if self.on_gpu and not (way.is_sharded or way.recomputes):
            copies += 0.5  # autocast's
        frozen = self.shape.float_bytes if way.is_sharded else self.start_bytes
        return copies * self.job.footprint(self.shape).trained + (frozen if self.job.is_low_rank else 0)

    def _other_models(self, way: Way) -> int:
        """The teacher and the starting model. Under `lora`, those with the step's own base take no room."""
        job, shape = self.job, self.shape
        if way.is_sharded:
            models = bool(job.teacher) + bool(job.original)
            return models * (shape.float_bytes + FLOAT * shape.outside_layers * self.ranks)
        teacher = self.start_bytes if job.teacher and not job.is_low_rank else 0
        original = shape.stored_bytes if job.original and (self.is_rewritten or not job.is_low_rank) else 0
        return teacher + original

    def _activations(self, way: Way) -> float:
        """A pass with dropout off is never recomputed: `transformers` does that only in training mode."""
        job, shape = self.job, self.shape
        whole = ACTIVATIONS * shape.map_widths
        recomputed = 2 * whole / shape.layers + shape.layers * shape.width
        numbers = way.micro_batch * (recomputed if way.recomputes else whole)
        if job.original:  # one such pass, over a few examples
            numbers += (1 + way.micro_batch // 16) * whole
        size = 0.75 * FLOAT if self.on_gpu else FLOAT  # autocast keeps about half of them in bfloat16
        measuring = FLOAT * whole if job.footprint(shape).states else 0  # and another, after the last update
        return job.options["tokens_per_sample"] * max(numbers * size, measuring)

    def _scratch(self, way: Way) -> float:
        shape = self.shape
        outside = FLOAT * shape.outside_layers
        scratch = LOGITS_BYTES[self.on_gpu]
        if self.on_gpu or not self.job.is_low_rank:
            scratch += SCRATCH_COPIES * outside
        if self.job.is_low_rank:  # one layer's experts with their change, and the gradient of that
            scratch += 2 * FLOAT * shape.experts / shape.layers
        if way.is_sharded:
            scratch += 2 * outside + GATHERED_LAYERS * (shape.float_bytes - outside) / shape.layers
            if not (self.on_gpu or self.job.is_low_rank):
                scratch += shape.float_bytes  # the first rank gathers the weights to save them
        return scratch
