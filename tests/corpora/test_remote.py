"""An address is read as a folder is. The servers here are stand-ins on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import fsspec
import pytest

from lpt_fairseq.corpora.source import expand, listing
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, write

DATASET = "datasets/team/notes"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hub(monkeypatch):
    """Serves `hub.files` as the hub does a dataset, and notes in `hub.fetched` which were asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(self.path.partition("?")[0])
            name = path.removeprefix(f"/{DATASET}/resolve/main/")
            if name in server.files:
                body = server.files[name].encode()
                server.fetched += [name] * (self.command == "GET")
            elif path.startswith(f"/api/{DATASET}/tree/main"):
                body = json.dumps(tree(path.partition("/tree/main")[2].strip("/"), self.path)).encode()
            elif path.startswith(f"/api/{DATASET}"):
                body = json.dumps({"id": "team/notes", "sha": "0" * 40}).encode()
            else:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def tree(folder, request):
        entries = [{"type": "directory", "path": "data", "oid": "0"}]
        for name, text in server.files.items():
            version = hashlib.sha1(text.encode()).hexdigest()
            entries.append({"type": "file", "path": name, "size": len(text), "oid": version})
        if "recursive=true" in request.lower():
            return [entry for entry in entries if Path(folder) in Path(entry["path"]).parents]
        return [entry for entry in entries if Path(entry["path"]).parent == Path(folder)]

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {"data/train.txt": "One\nTwo", "data/test.txt": "Three", "notes.py": "import datasets"}
    server.files |= {"README.md": "# A card", ".gitattributes": "*.parquet", "dataset_infos.json": "{}"}
    server.fetched, server.address = [], f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.address, "token": False})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # it asks the real hub
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def texts_at(address):
    return read(*expand([address], Path()))


def test_a_hub_dataset_gives_its_data_and_only_what_changed_is_fetched_again(hub):
    assert texts_at(f"hf://{DATASET}") == ["Three", "One", "Two"]
    assert "README.md" in listing([f"hf://{DATASET}"], Path()).remark()
    hub.fetched.clear()
    hub.files["data/train.txt"] = "One\nSix"
    assert texts_at(f"hf://{DATASET}") == ["Three", "One", "Six"]
    assert hub.fetched == ["data/train.txt"]
    assert texts_at(f"hf://{DATASET}/data/train*") == ["One", "Six"]
    del hub.files["data/test.txt"]
    assert texts_at(f"hf://{DATASET}") == ["One", "Six"]


def test_a_file_on_a_server_that_tells_no_version_is_always_current(hub):
    address = f"{hub.address}/{DATASET}/resolve/main/README.md?key=secret"
    assert texts_at(address) == ["# A card"]
    hub.files["README.md"] = "# A cart"
    assert texts_at(address) == ["# A cart"]


def test_what_cannot_be_fetched_is_named_without_its_secrets(hub, tmp_path):
    write(tmp_path / "empty/.hidden", "text")
    for address in (
        f"{hub.address}/gone.txt?key=secret",
        "nowhere://me:secret@a",
        f"file://{tmp_path}/empty",
    ):
        with pytest.raises(LptError, match="Check the address") as error:
            texts_at(address)
        assert address[:7] in str(error.value) and "secret" not in str(error.value)
