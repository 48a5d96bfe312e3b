"""Sources hide less, for less time, and search can tell when they do."""

from retrieval.migrate import lock, pinned_search_path, run_script

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    with pinned_search_path():
        lock("kb_source_queue")
        run_script("0007_backlog.sql")
        run_script("0007_rewrites.sql")
        run_script("inherit.sql", heir="kb_source_seal", former="kb_source")
        run_script("0007_ordinals.sql")


def downgrade() -> None:
    with pinned_search_path():
        run_script("0007_down.sql")
