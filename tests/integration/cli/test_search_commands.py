import socket
import sys

import pytest

from retrieval.apps.local_postgres import default_server
from tests.support.knowledge import add
from tests.support.urls import with_parts


def test_with_no_database_given_a_local_server_is_started_and_migrated(bare_cli, tmp_path, monkeypatch):
    bare_cli.env["PGFRESH_HOME"] = home = str(tmp_path / "home")
    monkeypatch.setenv("PGFRESH_HOME", home)
    (tmp_path / "leave.md").write_text("# Leave\n\n## Parents\n\nParental leave is 16 weeks.")
    try:
        assert bare_cli.json("ingest", "leave.md", "--publish")["added"] == 1
        assert bare_cli.json("db", "stop") == {"stopped": True}
        [evidence] = bare_cli.json("search", "parental leave")["evidence"]
        assert (evidence["key"], evidence["title"], evidence["heading"]) == ("leave.md", "Leave", "Parents")
        assert bare_cli("db", "url").stdout.strip() == default_server().url
    finally:
        default_server().destroy()


def test_publish_search_unpublish_and_gaps(run, kb_dsn, sql):
    add(sql, "coat", "wool coat", status="draft", size=2)
    assert "nothing relevant" in run(kb_dsn, "search", "wool").stdout
    assert run(kb_dsn, "publish", "coat", "--json") == {"published": 1}
    assert run(kb_dsn, "search", "wool", "--filter", "size=2", "--json")["found"]
    explained = run(kb_dsn, "search", "wool", "coat", "--explain").stdout
    assert "Why: has the words coat, wool" in explained
    assert "candidates" in explained
    assert "No document has the key 'hat'" in run(kb_dsn, "unpublish", "coat", "hat", status=1).stderr
    assert run(kb_dsn, "unpublish", "coat", "--json") == {"unpublished": 1}
    run(kb_dsn, "search", "wool")
    assert [(gap["query_text"], gap["count"]) for gap in run(kb_dsn, "gaps", "--json")] == [("wool", 2)]


def test_a_filter_takes_bounds_and_nested_names_or_is_refused(run, kb_dsn, sql):
    add(sql, "old", "wool", updated="2025-06-01", author={"team": "design"})
    add(sql, "new", "wool", updated="2026-06-01")
    for test, expected in ("updated>=2026-01-01", "new"), ("author.team=design", "old"):
        outcome = run(kb_dsn, "search", "wool", "--filter", test, "--json")
        assert [block["key"] for block in outcome["evidence"]] == [expected]
    assert "ISO date" in run(kb_dsn, "search", "wool", "--filter", "updated>=1.1.2026", status=1).stderr
    run(kb_dsn, "search", "wool", "--filter", "updated!=2026-01-01", status=2)


def test_stored_text_cannot_control_the_terminal(run, kb_dsn, sql):
    text = "wool \x1b]0;owned\x07 \x9b2J \u202e"
    add(sql, text, text, title=text)
    run(kb_dsn, "search", "\x1b[2J")
    for arguments in (["search", "wool", "--explain"], ["gaps"], ["read", text]):
        assert not set("\x1b\x07\x9b\u202e") & set(run(kb_dsn, *arguments).stdout)
    assert run(kb_dsn, "search", "wool", "--json")["evidence"][0]["content"] == text


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    "command", [["search", "wool"], ["migrate"], ["install", "products"], ["watch"]], ids=str
)
def test_a_database_that_cannot_be_used_gets_one_line_with_no_password(run, dsn, closed_port, command):
    for url, remedy in [
        ("mysql://me:hunter2@127.0.0.1/shop", "postgresql://"),
        ("me:hunter2@127.0.0.1", "postgresql://"),
        (f"postgresql://me:hunter2@127.0.0.1:{closed_port}/shop", "Start the server"),
        (with_parts(dsn, password="hunter2"), "Check the user and the password"),
        (with_parts(dsn, dbname="absent"), "Create it"),
    ]:
        [line] = run(url, *command, status=1).stderr.splitlines()
        assert remedy in line
        assert "hunter2" not in line


def test_a_missing_migration_and_a_bad_setting_each_get_one_line(run, dsn, tmp_path):
    for command in (["search", "wool"], ["gaps"], ["publish", "--all"], ["ingest", tmp_path], ["prune"]):
        [line] = run(dsn, *command, status=1).stderr.splitlines()
        assert line.endswith("Run: pgfresh migrate")
    error = run(dsn, "gaps", "--json", status=1, RETRIEVAL_TOP_K="many")["error"]
    assert error.startswith("RETRIEVAL_TOP_K is not valid")


def test_an_oversized_request_is_refused_by_name_and_bad_usage_exits_with_2(run, kb_dsn):
    assert "query_text" in run(kb_dsn, "search", "x" * 5000, status=1).stderr
    assert "top_k" in run(kb_dsn, "search", "x", "-k", "999", status=1).stderr
    for arguments in (["search"], ["search", "x", "--filter", "size"], ["publish"], ["frobnicate"]):
        run(kb_dsn, *arguments, status=2)


def test_without_the_models_extra_search_says_so_and_answers_by_words(run, kb_dsn, sql, monkeypatch, caplog):
    add(sql, "coat", "wool coat")
    monkeypatch.setitem(sys.modules, "fastembed", None)
    outcome = run(kb_dsn, "search", "wool", "--json", RETRIEVAL_EMBEDDING_MODEL="not/loaded-yet")
    assert (outcome["found"], outcome["degraded"]) == (True, True)
    assert "pip install 'pgfresh[models]'" in caplog.text


def test_a_closed_pipe_ends_a_command_quietly(cli):
    with cli.start("search", "wool") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
