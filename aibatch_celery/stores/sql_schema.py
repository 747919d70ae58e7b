"""The SQL store's tables, and its statements."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql

from ..core.errors import NewerFormat

SCHEMA_VERSION = 1

# Names must compare byte by byte, whatever the database's own collation.
_NAME = (
    sa.String(128)
    .with_variant(postgresql.VARCHAR(128, collation="C"), "postgresql")
    .with_variant(mysql.VARBINARY(128), "mysql", "mariadb")
)
_BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")
_TRANSACTIONAL: dict[str, Any] = {"mysql_engine": "InnoDB", "mariadb_engine": "InnoDB"}

metadata = sa.MetaData()
records = sa.Table(
    "aibatch_records",
    metadata,
    sa.Column("namespace", _NAME, primary_key=True),
    sa.Column("record", _NAME, primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("due", sa.Double),
    sa.Column("label", _NAME),
    sa.Column("data", _BYTES, nullable=False),
    sa.Index("aibatch_records_by_due", "namespace", "due"),
    sa.Index("aibatch_records_by_label", "namespace", "label", "record"),
    **_TRANSACTIONAL,
)
pages = sa.Table(
    "aibatch_pages",
    metadata,
    sa.Column("namespace", _NAME, primary_key=True),
    sa.Column("record", _NAME, primary_key=True),
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("piece", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("data", _BYTES, nullable=False),
    **_TRANSACTIONAL,
)
versions = sa.Table(
    "aibatch_schema",
    metadata,
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    **_TRANSACTIONAL,
)


def is_installed(connection: sa.Connection) -> bool:
    if not sa.inspect(connection).has_table(versions.name):
        return False
    version = connection.scalar(sa.select(sa.func.max(versions.c.version)))
    if version is not None and version > SCHEMA_VERSION:
        raise NewerFormat(
            f"The store's tables have schema version {version}, and this release knows {SCHEMA_VERSION}. "
            "Upgrade aibatch-celery."
        )
    return version is not None


def install(connection: sa.Connection) -> None:
    """Create what is missing. The version goes in last, because MySQL cannot roll back a half-made schema."""
    metadata.create_all(connection)
    for index in records.indexes:
        index.create(connection, checkfirst=True)
    connection.execute(versions.insert().values(version=SCHEMA_VERSION))


class Statements:
    """SQL text for one driver, compiled once. Running it on a bare cursor takes a fraction of Core's CPU."""

    def __init__(self, dialect: sa.Dialect) -> None:
        def text(statement: sa.ClauseElement, **options: Any) -> str:
            return str(statement.compile(dialect=dialect, **options))

        def equal(table: sa.Table, *names: str) -> list[sa.ColumnElement[bool]]:
            return [table.c[name] == sa.bindparam(name) for name in ("namespace", *names)]

        def between(column: sa.Column[str]) -> sa.ColumnElement[bool]:
            return (column >= sa.bindparam("start")) & (column < sa.bindparam("end"))

        stored = sa.select(records.c.record, records.c.version, records.c.data)
        listing = stored.where(*equal(records)).suffix_with(sa.text("LIMIT :limit"))
        scan = listing.where(between(records.c.record)).order_by(records.c.record.desc())
        unchanged = (*equal(records, "record"), records.c.version == sa.bindparam("expected"))

        self.get = text(stored.where(*equal(records, "record")))
        self.due = text(listing.where(records.c.due <= sa.bindparam("now")).order_by(records.c.due))
        self.scan = text(scan)
        self.scan_label = text(scan.where(records.c.label == sa.bindparam("label")))
        self.insert = text(records.insert())
        self.update = text(
            records.update().where(*unchanged), column_keys=["version", "due", "label", "data"]
        )
        self.delete = text(records.delete().where(*unchanged))

        one_page = equal(pages, "record", "name")
        self.page = text(sa.select(pages.c.data).where(*one_page).order_by(pages.c.piece))
        self.insert_piece = text(pages.insert())
        self.drop_pages = text(pages.delete().where(*equal(pages, "record"), between(pages.c.name)))
        self.drop_page = text(pages.delete().where(*one_page))
