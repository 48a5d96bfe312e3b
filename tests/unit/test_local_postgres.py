"""Which PostgreSQL is chosen, and which folders are trusted."""

import os
import sys

import pytest

from db_triggers.errors import InputError, PgfreshError
from retrieval.apps.local_postgres import binaries, default_server, find_binaries, folders
from retrieval.apps.local_postgres.account import Account

ME = Account(os.geteuid(), os.getegid())


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A machine without the `local` extra, and a function that puts a stand-in PostgreSQL on it."""
    installed = []
    monkeypatch.setattr(Account, "for_server", lambda: ME)
    monkeypatch.setattr(binaries, "_installed_folders", lambda: installed)
    monkeypatch.setattr(binaries, "find_spec", lambda name: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(version, *, pgvector=False):
        folder = tmp_path / str(version) / "bin"
        folder.mkdir(parents=True)
        for name in ("postgres", "initdb", "pg_ctl"):
            (folder / name).write_text(f"#!/bin/sh\necho '{name} (PostgreSQL) {version}.1'\n")
            (folder / name).chmod(0o755)
        if pgvector:
            (folder.parent / "share/extension").mkdir(parents=True)
            (folder.parent / "share/extension/vector.control").touch()
        installed.append(folder)
        return folder

    return install


def test_pgvector_outranks_a_newer_version(install):
    install(17)
    with_pgvector = install(15, pgvector=True)
    assert find_binaries(report=pytest.fail) == with_pgvector


def test_without_pgvector_the_user_hears_that_search_is_lexical(install):
    install(17, pgvector=True)
    plain, lines = install(16), []
    assert find_binaries(version=16, report=lines.append) == plain
    assert "lexical" in lines[0]


def test_with_nothing_usable_the_error_gives_the_remedy(install):
    install(13, pgvector=True)
    with pytest.raises(PgfreshError, match=r"pgfresh\[local\].*DATABASE_URL"):
        find_binaries()
    with pytest.raises(InputError, match="too old"):
        find_binaries(version=13)


def test_other_systems_are_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(PgfreshError, match="Linux or macOS"):
        find_binaries()


def test_pgfresh_home_outranks_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("PGFRESH_HOME", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert default_server().folder == tmp_path / "pgfresh/postgres"
    monkeypatch.setenv("PGFRESH_HOME", str(tmp_path / "home"))
    assert default_server().folder == tmp_path / "home/postgres"


def test_a_socket_folder_replaced_by_a_link_is_abandoned(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_SOCKETS", tmp_path)
    planted = tmp_path / "planted"
    planted.symlink_to(tmp_path)
    chosen = folders.socket_folder(planted, ME)
    assert chosen != planted
    assert folders.socket_folder(chosen, ME) == chosen


def test_a_strangers_folder_in_a_shared_one_is_refused(tmp_path, monkeypatch):
    tmp_path.chmod(0o1777)
    (tmp_path / "theirs").mkdir()
    if ME.uid == 0:
        os.chown(tmp_path / "theirs", 12345, 12345)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: ME.uid + 1)
    with pytest.raises(PgfreshError, match="another user"):
        folders.refuse_planted(tmp_path / "theirs/home")
