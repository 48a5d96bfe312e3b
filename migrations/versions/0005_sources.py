"""Sources: tables of the user's own that are mirrored into the knowledge base."""

from retrieval.migrate import pinned_search_path, run_script

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    with pinned_search_path():
        run_script("0005_queue.sql")
        run_script("0005_withholding.sql")


def downgrade() -> None:
    run_script("0005_down.sql")
