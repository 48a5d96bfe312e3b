"""${message}"""

from retrieval.migrate import run_script

revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}


def upgrade() -> None:
    run_script("${up_revision}_up.sql")


def downgrade() -> None:
    run_script("${up_revision}_down.sql")
