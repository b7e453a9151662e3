"""Writing to an output folder that the user named, without ever destroying their files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import file_digest, read_json, replacing, write_json

RECEIPT = ".lpt_written.json"
FORMAT = 1


@contextmanager
def output_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that takes the place of `folder` when the block ends well.

    `folder` must be new, or empty, or hold only what an earlier call wrote. To tell, each call leaves
    a receipt with the digest of every file.
    """
    folder = folder.resolve()
    if folder.exists():
        _check_replaceable(folder)
    with replacing(folder) as temporary:
        temporary.mkdir(exist_ok=True)
        yield temporary
        digests = {path.name: file_digest(path) for path in sorted(temporary.iterdir())}
        write_json(temporary / RECEIPT, {"format": FORMAT, "files": digests})


def _check_replaceable(folder: Path) -> None:
    if not folder.is_dir():
        raise LptError(f"{folder} is a file. Name a new or empty folder.")
    if folder == Path.cwd():
        raise LptError(f"{folder} is the current folder. Name a new folder inside it.")
    receipt = folder / RECEIPT
    written = read_json(receipt, format=FORMAT)["files"] if receipt.exists() else {}
    for path in sorted(folder.iterdir()):
        if path == receipt:
            continue
        unchanged = path.name in written and path.is_file() and file_digest(path) == written[path.name]
        if not unchanged:
            raise LptError(
                f"{folder} holds {path.name}, which lpt didn't write or which has changed since. "
                "Name a new or empty folder."
            )
