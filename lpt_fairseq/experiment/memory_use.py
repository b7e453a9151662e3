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
    start_bytes: int  # of the model that it starts from, as that is stored
    ranks: int
    on_gpu: bool

    def memory_bytes(self, way: Way) -> int:
        job, shape = self.job, self.shape
        shards = self.ranks if way.is_sharded else 1
        held = sum(component.memory_bytes(shape, job.is_low_rank) for component in job.components)
        shared_out = self._weights(way) + self._other_models(way) + held
        on_each_rank = job.state_bytes(shape) + self._activations(way) + self._scratch(way)
        return round(PROCESS_BYTES[self.on_gpu] + shared_out / shards + on_each_rank)

    def _weights(self, way: Way) -> float:
        """With their gradients and Adam's two moments."""
        copies = 4.0
        if self.ranks > 1 and not way.is_sharded:
            copies += 1  # in which the gradients are averaged
        if self.on_gpu and not (way.is_sharded or way.recomputes):
            copies += 0.5  # autocast's
        frozen = self.shape.float_bytes if way.is_sharded else self.start_bytes
        return copies * self.job.trained_bytes(self.shape) + (frozen if self.job.is_low_rank else 0)

    def _other_models(self, way: Way) -> int:
        """The teacher and the starting model. Under `lora`, those with the step's own base take no room."""
        stored = [self.start_bytes] if self.job.teacher else []
        stored += [self.shape.stored_bytes] if self.job.original else []
        if way.is_sharded:
            return len(stored) * (self.shape.float_bytes + FLOAT * self.shape.outside_layers * self.ranks)
        return sum(size for size in stored if not (self.job.is_low_rank and size == self.start_bytes))

    def _activations(self, way: Way) -> float:
        job, shape = self.job, self.shape
        examples = way.micro_batch
        if job.original:  # one more pass, over a few examples
            examples += 1 + way.micro_batch // 16
        numbers = ACTIVATIONS * shape.map_widths
        if way.recomputes:
            numbers = 2 * numbers / shape.layers + shape.layers * shape.width
        size = 0.75 * FLOAT if self.on_gpu else FLOAT  # autocast keeps about half of them in bfloat16
        return examples * job.options["tokens_per_sample"] * numbers * size

    def _scratch(self, way: Way) -> float:
        shape = self.shape
        outside = FLOAT * shape.outside_layers
        scratch = LOGITS_BYTES[self.on_gpu]
        if self.on_gpu or not self.job.is_low_rank:
            scratch += SCRATCH_COPIES * outside
        if way.is_sharded:
            scratch += 2 * outside + GATHERED_LAYERS * (shape.float_bytes - outside) / shape.layers
            if not (self.on_gpu or self.job.is_low_rank):
                scratch += shape.float_bytes  # the first rank gathers the weights to save them
        return scratch
