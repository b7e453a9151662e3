"""Files at an `fsspec` address, such as s3://bucket/docs or hf://datasets/owner/name.

They are copied into a cache, and then read as any folder is. Nothing at the address is ever changed.
"""

import filecmp
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from lpt_fairseq.corpora.folders import searched_folder
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest, read_json, remove, write_json

_ADDRESS = re.compile(r"[a-z][a-z0-9+]+://")
_SECRETS = re.compile(r"(?<=://)[^/@]*:[^/@]*@|(?<=\?)\w+=[^\s'\"]*")  # a password, or a query
_ABOUT_A_HUB_DATASET = re.compile(r"dataset_infos\.json|[^/]*\.py")
# What the stores call a fact that changes when a file does.
_VERSION_KEYS = ("etag", "blob_id", "md5hash", "mtime", "lastmodified", "last-modified", "last_modified")


def is_address(written: str | Path) -> bool:
    return bool(_ADDRESS.match(str(written)))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lpt_fairseq" / "downloads"


def local_copy(address: str) -> Path:
    """Where `fetch` puts it: a folder, or the file if the address is one."""
    folder = _folder_of(address) / "files"
    file = folder / _file_name(address)
    return file if file.is_file() else folder


def fetch(address: str) -> None:
    """Bring the copy up to date. A file is fetched again unless its store says that it is the same."""
    folder = _folder_of(address)
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        try:
            _copy(address, folder)
        except LptError:
            raise
        except Exception as error:  # each store has errors of its own
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            message = f"Can't fetch {address} ({cause}). Check the address, and your access to it."
            raise LptError(_SECRETS.sub("...", message)) from None


def delete_copies(files: Iterable[str]) -> int:
    """Delete all that was fetched along with any of these files. Return for how many addresses."""
    cache = Path(os.path.abspath(cache_folder()))
    inside = [Path(file).relative_to(cache) for file in files if Path(file).is_relative_to(cache)]
    folders = [folder for folder in {cache / file.parts[0] for file in inside} if folder.exists()]
    for folder in folders:
        with FileLock(f"{folder}.lock"):
            remove(folder)
    return len(folders)


def _folder_of(address: str) -> Path:
    return Path(os.path.abspath(cache_folder() / digest(address)[:16]))


def _file_name(address: str) -> str:
    return posixpath.basename(address.partition("?")[0].rstrip("/"))


def _copy(address: str, folder: Path) -> None:
    import fsspec

    store, path = fsspec.url_to_fs(address, skip_instance_cache=True)  # whose listings would be old
    found = _files_at(store, path, address)
    if not found:
        raise LptError(_SECRETS.sub("...", f"There are no files at {address}. Check the address."))

    record, partial = folder / "versions.json", folder / "partial"
    versions = read_json(record) if record.exists() else {}
    wanted = {folder / "files" / name for name in found}
    for file in (folder / "files").rglob("*"):
        if file.is_file() and file not in wanted:
            file.unlink()
    try:
        for name, info in found.items():
            file, version = folder / "files" / name, _version(info)
            if version and versions.get(name) == version and file.exists():
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            store.get_file(info["name"], str(partial))
            if not (file.exists() and filecmp.cmp(partial, file, shallow=False)):  # a job may know its date
                partial.replace(file)
            versions[name] = version
    finally:
        remove(partial)
        write_json(record, versions)


def _files_at(store: Any, path: str, address: str) -> dict[str, dict[str, Any]]:
    """What the store says of each file, by its name in the copy."""
    if store.isfile(path):
        return {_file_name(address): store.info(path)}
    found = {}
    matches = store.glob(path, detail=True) if re.search(r"[*?[]", path) else store.find(path, detail=True)
    start = searched_folder(path, Path())
    for match, info in matches.items():
        if info["type"] != "file":
            continue
        name = Path(match).relative_to(start)
        is_hidden = any(part.startswith(".") for part in name.parts)  # so none leads out of the copy
        is_about_the_data = address.startswith("hf://") and _ABOUT_A_HUB_DATASET.fullmatch(str(name))
        if not (is_hidden or is_about_the_data):
            found[str(name)] = info
    return found


def _version(info: dict[str, Any]) -> str | None:
    facts = [str(value) for key, value in sorted(info.items()) if key.lower() in _VERSION_KEYS and value]
    return digest([info.get("size"), facts]) if facts else None
