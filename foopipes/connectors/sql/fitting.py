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
    tells_types, assigned = dialect == "postgres", assignments(statement.skeleton, dialect)
    if tells_types:
        assigned = tuple(each for each in assigned if is_fraction(statement.values[each.parameter]))
    if not assigned:
        return statement

    async def attempt() -> Statement:
        table = await catalog.table(assigned[0].table, connection)  # a statement writes to one
        values = list(statement.values)
        for assignment in assigned:
            number, column = assignment.parameter, assignment.column_in(table)
            if not column or column.kind == "other":
                continue
            if not tells_types:
                meant = reading.parameter(statement, number) if column.kind == "json" else values[number]
                values[number] = column.convert(meant)
            elif column.kind in ("integer", "decimal"):
                column.convert(values[number])
        return statement._replace(values=tuple(values))

    return await catalog.trusting(attempt, attempt)
