"""What search may know of the rows that wait for a sync, and rewrites of a table that withhold nothing."""

from retrieval.migrate import pinned_search_path, run_script

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    with pinned_search_path():
        run_script("0007_backlog.sql")
        run_script("0007_rewrites.sql")


def downgrade() -> None:
    with pinned_search_path():
        run_script("0007_down.sql")
