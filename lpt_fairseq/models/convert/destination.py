"""Writing a folder of which the user chose the name, without ever destroying their files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import file_digest, read_json, replacing, write_json

RECEIPT = ".lpt_written.json"
FORMAT = 1


@contextmanager
def own_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that takes the place of `folder` when the block ends well.

    `folder` is new, or empty, or exactly as an earlier call left it: a receipt inside says so.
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
        if path.name not in written or not path.is_file() or file_digest(path) != written[path.name]:
            raise LptError(
                f"{folder} holds {path.name}, which lpt didn't write or which has changed since. "
                "Name a new or empty folder."
            )
