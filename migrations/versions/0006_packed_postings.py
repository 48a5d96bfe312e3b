"""A word index that is packed into arrays, and finds versions by prefix."""

import re

from alembic import op

from retrieval.migrate import FOLDER, lock, pinned_search_path, run_script

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    with pinned_search_path():
        run_script("0006_words.sql")
        # Writers wait until the index is converted. Search waits only from the second lock until the commit.
        lock("kb_chunk", "EXCLUSIVE")
        run_script("0006_postings.sql")
        for heir in "kb_recent_posting", "kb_posting_block", "kb_posting_view":
            run_script("inherit.sql", heir=heir, former="kb_posting")
        lock("kb_posting")
        run_script("0006_swap.sql")
        run_script("0006_indexing.sql")


def downgrade() -> None:
    with pinned_search_path():
        run_script("0006_down.sql")
        _restore("kb_analyze", "0004_words.sql")
        _restore("kb_chunk_written", "0001_indexing.sql")
        _restore("kb_index_chunk", "0004_indexing.sql")


def _restore(function: str, script: str) -> None:
    text = (FOLDER / "sql" / script).read_text(encoding="utf-8")
    [definition] = re.findall(rf"FUNCTION {function}\(.*?\n\$\$", text, re.DOTALL)
    op.execute(f"CREATE OR REPLACE {definition}".replace(":", r"\:"))
