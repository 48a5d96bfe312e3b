"""Each chunk's page, and what was left out of each document."""

from retrieval.migrate import run_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_script("0003_pages.sql")


def downgrade() -> None:
    run_script("0003_down.sql")
