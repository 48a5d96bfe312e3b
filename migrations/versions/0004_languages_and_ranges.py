"""Words and names in any language, and an index of the numbers and dates among attributes."""

from retrieval.migrate import pinned_search_path, run_script

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    with pinned_search_path():
        run_script("0004_words.sql")
        run_script("0004_indexing.sql")
        run_script("0004_ranges.sql")
        run_script("0004_names.sql")


def downgrade() -> None:
    run_script("0004_down.sql")
    run_script("0001_indexing.sql")
    run_script("0004_down_index.sql")
