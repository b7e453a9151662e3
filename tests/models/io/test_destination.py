"""Replacing a folder that the user named."""

import os
import stat
import struct
from pathlib import Path

import pytest

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.io.destination import ACLS, check_replaceable, output_folder


def write(folder, text):
    with output_folder(folder) as out:
        (out / "weights").write_text(text)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("wanted", [0o700, 0o2750, 0o775])
def test_the_mode_is_kept_and_nobody_else_sees_the_writing(tmp_path, wanted):
    folder = tmp_path / "out"
    write(folder, "old")
    folder.chmod(wanted)
    (folder / "weights").chmod(0o640)
    with output_folder(folder) as out:
        assert mode(out) & 0o077 == 0
        (out / "weights").write_text("new")
    assert (mode(folder), mode(folder / "weights")) == (wanted, 0o640)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_the_owner_and_the_group_are_kept(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    os.chown(folder, 1234, 5678)
    folder.chmod(0o2750)
    write(folder, "new")
    assert (folder.stat().st_uid, folder.stat().st_gid) == (1234, 5678)
    assert (folder / "weights").stat().st_gid == 5678


def test_a_group_that_cannot_be_kept_is_refused_where_it_has_rights_of_its_own(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    folder = tmp_path / "out"
    folder.mkdir()
    folder.chmod(0o755)
    write(folder, "new")
    folder.chmod(0o750)
    with pytest.raises(LptError, match="Join that group"):
        check_replaceable(folder)


def acl_for(user):
    """Linux's form of u::rwx,u:USER:r-x,g::---,m::r-x,o::---."""
    entries = [(1, 7, -1), (2, 5, user), (4, 0, -1), (16, 5, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_its_acl_is_kept_and_its_parents_is_not_taken_on(tmp_path):
    access, default = ACLS
    shared, private = tmp_path / "shared", tmp_path / "private"
    shared.mkdir()
    private.mkdir(mode=0o750)
    try:
        os.setxattr(shared, access, acl_for(1234))
        os.setxattr(tmp_path, default, acl_for(5678))
    except (OSError, AttributeError):
        pytest.skip("this file system has no ACLs")
    write(shared, "new")
    write(private, "new")
    assert os.getxattr(shared, access) == acl_for(1234)
    assert not set(os.listxattr(private)).intersection(ACLS)


def test_a_kill_between_the_renames_loses_neither_the_folder_nor_its_mode(tmp_path, monkeypatch):
    folder = tmp_path / "out"
    folder.mkdir(mode=0o700)
    write(folder, "old")
    replace = Path.replace

    def die_before_the_second(source, target):
        if target == folder:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(Path, "replace", die_before_the_second)
        write(folder, "new")
    with pytest.raises(ZeroDivisionError), output_folder(folder):
        raise ZeroDivisionError
    assert (folder / "weights").read_text() == "old"
    assert mode(folder) == 0o700


def test_a_file_that_arrives_during_the_writing_is_not_lost(tmp_path):
    folder = tmp_path / "out"
    write(folder, "old")
    with pytest.raises(LptError, match=r"holds notes\.txt"), output_folder(folder):
        (folder / "notes.txt").write_text("mine")
    assert (folder / "notes.txt").read_text() == "mine"


def test_the_check_refuses_what_the_writing_would_and_leaves_nothing(tmp_path):
    check_replaceable(tmp_path / "new/deep")
    assert not any(tmp_path.iterdir())
    (tmp_path / "file").write_text("mine")
    refusals = {"file": "is a file", "file/below": "Can't write", ".": "holds file"}
    for name, message in refusals.items():
        with pytest.raises(LptError, match=message):
            check_replaceable(tmp_path / name)
