"""Fits the parameters of a user's statement to the columns that it assigns them to."""

from foopipes.api import SqlDialect, Statement
from foopipes.connectors.sql.assignments import assignments, is_fraction
from foopipes.connectors.sql.catalog import Catalog
from foopipes.connectors.sql.connection import Connection
from foopipes.connectors.sql.json_values import JsonReading


async def fit(
    catalog: Catalog, dialect: SqlDialect, reading: JsonReading, connection: Connection, statement: Statement
) -> Statement:
    """Converts them as `insert` would. PostgreSQL tells their types itself, but not how many decimals they hold.

    It asks on the statement's own connection, which knows the tables that its transaction has made.
    """
    if not (assigned := assignments(statement.skeleton, dialect)):
        return statement
    tells_types = dialect == "postgres"

    async def attempt() -> Statement:
        values = list(statement.values)
        for assignment in assigned:
            value = values[number := assignment.parameter]
            if tells_types and not is_fraction(value):
                continue
            column = assignment.column_in(await catalog.table(assignment.table, connection))
            if not column or column.kind == "other":
                continue
            if not tells_types:
                values[number] = column.convert(
                    reading.parameter(statement, number) if column.kind == "json" else value
                )
            elif column.kind in ("integer", "decimal"):
                column.convert(value)
        return statement._replace(values=tuple(values))

    return await catalog.trusting(attempt, attempt)
