"""Alembic's entry point, for both `alembic upgrade head` and `pgfresh migrate`."""

from alembic import context
from alembic.util import CommandError
from sqlalchemy import Connection

from db_triggers.errors import PgfreshError
from retrieval.migrate import VERSION_TABLE, enable_dense_search, index_again, migrating, revision, revisions
from retrieval.settings import Settings, require_url


def run(connection: Connection) -> None:
    context.configure(connection=connection, version_table=VERSION_TABLE)
    context.run_migrations()
    upgrading = getattr(context.get_context().opts.get("fn"), "__name__", "") == "upgrade"
    wanted = upgrading and context.config.attributes.get("dense_search", True)
    if wanted and (advice := enable_dense_search(connection)):
        context.config.attributes.get("advise", context.config.print_stdout)(advice)


if context.is_offline_mode():
    context.configure(dialect_name="postgresql", version_table=VERSION_TABLE, literal_binds=True)
    with context.begin_transaction():
        context.run_migrations()
elif given := context.config.attributes.get("connection"):
    run(given)
else:
    try:
        url = context.config.get_main_option("sqlalchemy.url") or require_url(Settings())
        with migrating(url) as opened:
            run(opened)
        if revision(url) == revisions()[0]:
            index_again(url)
    except PgfreshError as error:
        raise CommandError(str(error)) from None
