"""How large a plan is. Before a corpus is prepared, its size is guessed from its bytes."""

from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.experiment import commands
from lpt_fairseq.experiment.jobs import Job, JobFolder
from lpt_fairseq.experiment.plan import Plan
from lpt_fairseq.models.convert.source import HubError, download, read_settings
from lpt_fairseq.models.description import Sizes

BYTES_PER_TOKEN = 4.5  # of English text
COMPRESSION = 3
TOKENS_PER_DOCUMENT = 40  # where each document is an example, as tweets are
SHARD_BYTES_PER_TOKEN = 2
CHECKPOINT_COPIES = 3  # of the weights: themselves and Adam's two moments
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".zip", ".tgz", ".parquet"}


@dataclass(frozen=True)
class CorpusSize:
    tokens: int
    documents: int  # 0 when they are packed
    is_guess: bool

    def examples(self, length: int) -> int:
        return max(1, self.documents, -(-self.tokens // (length - 2)))


class Estimate:
    def __init__(self, run: Path, plan: Plan) -> None:
        self.run, self.plan = run, plan
        self.corpora = {name: self._corpus(job) for name, job in plan.jobs.items() if job.kind == "prepare"}
        self._weights: dict[str, int] = {}

    def examples(self, job: Job) -> int:
        """In one pass over a training job's step."""
        return self.corpora[job.inputs["data"]].examples(commands.train_options(job)["tokens_per_sample"])

    def updates(self, job: Job) -> int:
        """Of the stream."""
        return commands.stream_updates(job, self.examples(job))

    def passes(self, job: Job) -> float:
        return self.updates(job) * commands.train_options(job)["global_batch_size"] / self.examples(job)

    def tokens(self, job: Job) -> int:
        """That a training job reads, replay included."""
        with_replay = commands.all_updates(job, self.updates(job)) / self.updates(job)
        return round(self.corpora[job.inputs["data"]].tokens * self.passes(job) * with_replay)

    def kept_bytes(self, job: Job) -> int:
        if job.kind == "prepare":
            in_place = "data_bin" in job.settings or job.settings.get("validation_only")
            return 0 if in_place else self.corpora[job.name].tokens * SHARD_BYTES_PER_TOKEN
        if job.kind == "memory":
            return job.settings["size"] * job.settings["length"] * SHARD_BYTES_PER_TOKEN
        if job.kind == "train" and job.extras["bookkeeping"].get("keep_checkpoints"):
            total = commands.all_updates(job, self.updates(job))
            interval = job.extras["bookkeeping"].get("save_interval_updates") or commands.save_interval(total)
            return self.weights(job) * (1 + CHECKPOINT_COPIES * (1 + total // interval))
        has_weights = job.kind in ("import", "new_model", "train") or job.settings.get("keep_weights")
        return self.weights(job) if has_weights else 0

    def passing_bytes(self, job: Job) -> int:
        """While it trains: the last checkpoint, two earlier ones, and the one being written."""
        return 4 * CHECKPOINT_COPIES * self.weights(job) if job.kind == "train" else 0

    def weights(self, job: Job) -> int:
        """The bytes of the model that a job descends from, or 0 if that can't be told."""
        while "model" in job.inputs:
            job = self.plan.jobs[job.inputs["model"]]
        if job.name not in self._weights:
            self._weights[job.name] = self._starting_weights(job)
        return self._weights[job.name]

    def _starting_weights(self, job: Job) -> int:
        if (made := JobFolder(self.run, job.name).weights).exists():
            return made.stat().st_size
        if job.kind == "new_model":
            words = self.plan.jobs[job.inputs["tokenizer"]].settings.get("vocab_size", 50_000)
            return _bytes_of(Sizes(**job.settings.get("sizes", {})), words)
        if "path" in job.extras:
            path = Path(job.extras["path"])
            files = [path] if path.is_file() else [*path.glob("*"), *path.glob("model/*")]
            return max((file.stat().st_size for file in files if file.is_file()), default=0)
        try:
            config = read_settings(download(job.settings["hub"], only=("config.json",)) / "config.json")
            sizes = Sizes(config["num_hidden_layers"], config["hidden_size"], config["intermediate_size"])
            return _bytes_of(sizes, config["vocab_size"])
        except (HubError, KeyError):
            return 0

    def _corpus(self, job: Job) -> CorpusSize:
        folder = JobFolder(self.run, job.name)
        if folder.done:
            result = folder.result()
            return CorpusSize(
                result["tokens"], result["documents"] * (result["examples"] == "document"), False
            )
        files = [Path(file) for file in job.extras["files"]]
        if "data_bin" in job.settings:
            shards = [file for file in files if file.match("train*.bin")]
            tokens = sum(file.stat().st_size for file in shards) // SHARD_BYTES_PER_TOKEN
        else:
            text = sum(
                file.stat().st_size * (COMPRESSION if file.suffix in _COMPRESSED else 1) for file in files
            )
            tokens = round(text / BYTES_PER_TOKEN)
        reading = job.settings.get("reading", {})
        is_tweets = reading.get("clean") or reading.get("format") == "twitter"
        packed = reading.get("examples", "document" if is_tweets else "packed") == "packed"
        return CorpusSize(tokens, 0 if packed else tokens // TOKENS_PER_DOCUMENT, True)


def _bytes_of(sizes: Sizes, words: int) -> int:
    layer = 4 * sizes.width**2 + 2 * sizes.width * sizes.ffn_width
    return 4 * (sizes.layers * layer + (words + sizes.positions + sizes.width) * sizes.width)
