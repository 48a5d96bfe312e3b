"""The knowledge graph, its plan cache and their watches."""

from retrieval.migrate import run_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script("0002_graph.sql")
    run_script("0002_watches.sql")


def downgrade() -> None:
    run_script("0002_down.sql")
