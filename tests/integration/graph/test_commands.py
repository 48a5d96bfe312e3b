"""Loading files, and the commands from end to end."""

import json
from pathlib import Path

from click.testing import CliRunner

from retrieval.apps.cli.graph import COMMANDS
from retrieval.graph import KnowledgeGraph


def test_load_teach_warm_ask(cli, kb_dsn, monkeypatch):
    def run(*arguments, status=0):
        done = CliRunner().invoke(COMMANDS[0], [*arguments, "--database-url", kb_dsn], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    monkeypatch.chdir(cli.folder)
    monkeypatch.setenv("RETRIEVAL_EMBEDDING_MODEL", "none")
    Path("facts.csv").write_text("Subject;Relation;Object\nAda;reports_to;Ben\nBen;reports_to;Cleo\x1b[2J\n")
    example = {"text": "Who is Ada's boss?", "relations": ["reports_to"]}
    Path("solved.jsonl").write_text(json.dumps(example) + "\n{oops\n")
    assert json.loads(run("load", "facts.csv", "--json").stdout)["added"] == 2
    taught = run("teach", "solved.jsonl", status=1)
    assert "solved.jsonl:2" in taught.stderr
    assert taught.stdout.startswith("1 plan added")
    assert json.loads(run("warm", "--json").stdout)["added"] > 0
    explained = run("ask", "--explain", "Who is Ben's boss?").stdout
    assert "Ben | reports_to | Cleo" in explained
    assert "\x1b" not in explained

    answer = cli.json("graph", "ask", "Who is the boss of Ada's boss?")
    assert (answer["found"], answer["values"]) == (True, ["Cleo\x1b[2J"])
    assert answer["triples"][0] == ["Ada", "reports_to", "Ben"]


async def test_loading_adds_only_what_is_new_and_prunes_only_after_a_clean_read(kb, sql, tmp_path):
    graph, path = KnowledgeGraph(kb), tmp_path / "facts.tsv"

    async def load(text, **options):
        path.write_text(text)
        report = await graph.load(path, **options)
        return report.added, report.unchanged, report.removed, report.failed

    assert await load("Ada\tcat\tTom\nAda\tcat\tTom\nAda\tdog\tRex\n") == (2, 1, 0, 0)
    assert (await graph.ask("Who is Ada's cat?")).values == ("Tom",)
    assert await load("Ada\tcat\tKit\nAda\tdog\n", prune=True) == (1, 0, 0, 1)
    assert await load("subject\trelation\tobject\n", prune=True) == (0, 0, 0, 1)
    assert await load("Ada\tcat\tKit\n", prune=True) == (0, 1, 2, 0)
    assert (await graph.ask("Who is Ada's cat?")).values == ("Kit",)
    assert "cannot be read" in str((await graph.load(tmp_path / "missing.tsv")).problems[0])
