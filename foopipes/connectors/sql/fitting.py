"""Fits the parameters of a user's statement to the columns that it assigns them to."""

from foopipes.api import SqlDialect, Statement
from foopipes.connectors.sql.assignments import assignments, is_fraction
from foopipes.connectors.sql.catalog import Catalog
from foopipes.connectors.sql.connection import Connection
from foopipes.connectors.sql.json_values import JsonReading


async def fit(
    catalog: Catalog, dialect: SqlDialect, reading: JsonReading, connection: Connection, statement: Statement
) -> Statement:
    """Refuses a fraction that would be rounded, and spells out JSON for a server that takes it as text.

    It asks on the statement's own connection, which knows the tables that its transaction has made.
    """
    if not (assigned := assignments(statement.skeleton, dialect)):
        return statement
    names_its_json = dialect == "postgres"

    async def attempt() -> Statement:
        values = list(statement.values)
        for assignment in assigned:
            may_round = is_fraction(value := values[number := assignment.parameter])
            if names_its_json and not may_round:
                continue
            column = assignment.column_in(await catalog.table(assignment.table, connection))
            if column and may_round and column.kind in ("integer", "decimal"):
                column.convert(value)
            elif column and column.kind == "json" and not names_its_json:
                values[number] = column.convert(reading.parameter(statement, number))
        return statement._replace(values=tuple(values))

    return await catalog.trusting(attempt, attempt)
