import json

import pytest
from click.testing import CliRunner

from pgfresh.cli import pgfresh


@pytest.fixture
def run():
    """Runs a command in this process, which is much quicker than starting one."""

    def invoke(url, *arguments, status=0, **env):
        env = {"DATABASE_URL": url, "RETRIEVAL_EMBEDDING_MODEL": "none"} | env
        done = CliRunner().invoke(pgfresh, list(map(str, arguments)), env=env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in arguments else done

    return invoke
