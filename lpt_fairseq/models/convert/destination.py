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
        digests = {name: file_digest(temporary / name) for name in _files_in(temporary)}
        write_json(temporary / RECEIPT, {"format": FORMAT, "files": digests})


def _check_replaceable(folder: Path) -> None:
    if not folder.is_dir():
        raise LptError(f"{folder} is a file. Name a new or empty folder.")
    if folder == Path.cwd():
        raise LptError(f"{folder} is the current folder. Name a new folder inside it.")
    receipt = folder / RECEIPT
    written = read_json(receipt, format=FORMAT)["files"] if receipt.exists() else {}
    for name in _files_in(folder):
        path = folder / name
        unchanged = name in written and path.is_file() and file_digest(path) == written[name]
        if path != receipt and not unchanged:
            raise LptError(
                f"{folder} holds {name}, which lpt didn't write or which has changed since. "
                "Name a new or empty folder."
            )


def _files_in(folder: Path) -> Iterator[str]:
    """Relative paths, through all subfolders. An empty subfolder and a link count as files."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and any(path.iterdir()):
            yield from (f"{path.name}/{name}" for name in _files_in(path))
        else:
            yield path.name
