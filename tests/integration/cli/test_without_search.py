"""The cache's commands and metrics need neither search's dependencies nor its package."""

import json
import subprocess
import sys

import pytest

from tests.support.shop import stock

WITHOUT_THE_EXTRA = (
    "import sys; sys.modules.update(dict.fromkeys(['numpy', 'pydantic', 'sqlalchemy', 'tqdm']))"
)


@pytest.fixture
def light_python(bare_cli):
    def run(code, *arguments, **env):
        return subprocess.run(
            [sys.executable, "-c", f"{WITHOUT_THE_EXTRA}\n{code}", *arguments],
            env=bare_cli.env | env,
            cwd=bare_cli.folder,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def light_cli(light_python):
    return lambda *arguments, **env: light_python("from pgfresh.cli import main; main()", *arguments, **env)


def test_every_command_in_the_help_exists(run):
    listed = [
        line.split()[0]
        for line in run(None, "--help").stdout.partition("The cache:")[2].splitlines()
        if line.startswith("  ") and line[2] != " "
    ]
    assert {"install", "doctor", "search", "db"} <= set(listed)
    for name in listed:
        assert f"pgfresh {name} [OPTIONS]" in run(None, name, "--help").stdout


def test_search_commands_are_listed_and_name_their_extra(light_cli):
    assert "ingest" in light_cli("--help").stdout
    done = light_cli("search", "wool", "--top-k", "3", "--json")
    remedy = "This command needs an extra; run: pip install 'pgfresh[search]'"
    assert (done.returncode, done.stderr) == (1, f"pgfresh: {remedy}\n")
    assert json.loads(done.stdout) == {"error": remedy}


def test_imports_name_their_extra(light_python):
    extras = {
        "from retrieval import KnowledgeBase": "search",
        "import retrieval.graph": "search",
        "import retrieval.migrate": "search",
        "import retrieval.langchain": "langchain",
        "import retrieval.llama_index": "llama-index",
    }
    code = "for line in sys.argv[1:]:\n try: exec(line)\n except ImportError as error: print(error)"
    said = light_python(code, *extras).stdout.splitlines()
    assert [line.partition("; run: ")[2] for line in said] == [
        f"pip install 'pgfresh[{extra}]'" for extra in extras.values()
    ]


def test_doctor_checks_the_watches_and_says_that_it_left_the_knowledge_base_out(light_cli, kb_dsn):
    report = json.loads(light_cli("doctor", "--json", DATABASE_URL=kb_dsn).stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert report["ok"]
    assert checks["watch public.kb_entity"]["status"] == "ok"
    assert checks["search"]["status"] == "warning"
    assert "pgfresh[search]" in checks["search"]["detail"]


METRICS = """
import os, pgfresh, prometheus_client
from {package}.metrics import Collector

with pgfresh.Listener(os.environ["DATABASE_URL"]) as listener:
    @pgfresh.cached(listener, "products")
    def price(): return 1

    price()
    prometheus_client.REGISTRY.register(Collector(listener, price))
    print(prometheus_client.REGISTRY.get_sample_value("pgfresh_cache_misses_total", dict(layer="price")))
"""


def test_the_collector_of_search_takes_a_listener_without_the_extra(light_python, dsn, db):
    stock(db)
    assert light_python(METRICS.format(package="retrieval"), DATABASE_URL=dsn).stdout == "1\n"


def test_an_applications_own_retrieval_module_is_never_run(bare_cli, light_python, kb_dsn, sql):
    (bare_cli.folder / "retrieval.py").write_text("raise SystemExit('The application was run.')")
    bare_cli.env |= {"PYTHONPATH": str(bare_cli.folder), "DATABASE_URL": kb_dsn}
    sql.execute("CREATE TABLE products (id int)")
    assert bare_cli.json("install", "products")["changed"]
    assert bare_cli.json("doctor")["ok"]
    assert light_python(METRICS.format(package="pgfresh")).stdout == "1\n"
    assert "retrieval.py hides" in bare_cli("search", "wool", status=1).stderr


@pytest.mark.parametrize(
    "command", ["install t", "uninstall t", "watch", "doctor", "source add t --text body", "source sync"]
)
def test_commands_on_the_users_tables_start_no_local_server(run, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    done = run(None, *command.split(), status=1, PGFRESH_HOME=str(tmp_path / "home"))
    assert "No database is configured. Set DATABASE_URL" in done.output
    assert not list(tmp_path.iterdir())


def test_the_url_comes_from_the_environment_before_a_dotenv_file(run, tmp_path, monkeypatch, dsn, db):
    monkeypatch.chdir(tmp_path)
    db.execute("CREATE TABLE products (id int)")
    (tmp_path / ".env").write_text(f'export database_url="{dsn}"\r\n', encoding="utf-8-sig")
    assert run("", "install", "products", "--json")["changed"]
    (tmp_path / ".env").write_text("DATABASE_URL=unusable")
    assert run(dsn, "uninstall", "products", "--json")["changed"]
    (tmp_path / ".env").write_text("DATABASE_URL=unusable", encoding="utf-16")
    assert "Save it as UTF-8" in run("", "install", "products", status=1).stderr
