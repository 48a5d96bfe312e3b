"""The knowledge base, its search indexes and its watches."""

from retrieval.migrate import run_script

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_script("0001_tables.sql")
    run_script("0001_indexing.sql")
    run_script("0001_watches.sql")


def downgrade() -> None:
    run_script("0001_down.sql")
