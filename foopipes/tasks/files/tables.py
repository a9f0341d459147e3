"""Making a CSV file or a workbook of the rows that a run has spooled."""

import asyncio
import io
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

from foopipes.api import CsvWriter, Files, FormatError, dump_json, gzip, parse_json, workbook_parts, xlsx_writer
from foopipes.tasks.files.spool import MOST_IN_MEMORY

Rows = Sequence[Mapping[str, Any]]
Parts = Callable[[], Iterable[xlsx_writer.Part]]


class Style(NamedTuple):
    format: str
    delimiter: str | None
    keep_formulas: bool
    is_gzip: bool


@dataclass(frozen=True)
class Table(ABC):
    files: Files
    name: str
    style: Style
    folder: str | None
    """Where temporary files go, for content that is too large to hold in memory."""
    spooled_chunks: Callable[[], Iterator[bytes]]
    in_order: Callable[[Callable[[], asyncio.Future[None]]], Awaitable[None]]

    @staticmethod
    @abstractmethod
    def spooled(sheet: str | None, rows: Rows) -> bytes:
        """The rows as they are kept in the spool. Raises if this format cannot hold them."""

    @abstractmethod
    async def extend(self) -> None:
        """Adds the rows to those that the file has."""

    @abstractmethod
    async def _build(self, content: IO[bytes]) -> None: ...

    async def replace(self) -> None:
        with self._scratch() as content, self._scratch() as packed:
            await self._build(content)
            if self.style.is_gzip:
                await asyncio.to_thread(gzip.pack_into, packed, content)
            await self.in_order(partial(self.files.replace_from, self.name, packed if self.style.is_gzip else content))

    def _scratch(self) -> IO[bytes]:
        return SpooledTemporaryFile(MOST_IN_MEMORY, dir=self.folder)

    async def _chunks(self) -> AsyncIterator[bytes]:
        for number, chunk in enumerate(self.spooled_chunks()):
            if number:
                await asyncio.sleep(0)
            yield chunk


class _Csv(Table):
    @staticmethod
    def spooled(sheet: str | None, rows: Rows) -> bytes:
        if any(field != field.strip() for row in rows for field in row):
            CsvWriter().lines(rows)  # refuses two fields that would share a column
        return b"".join(dump_json(row) + b"," for row in rows)

    async def extend(self) -> None:
        style = self.style
        append = partial(self.files.append_csv, keep_formulas=style.keep_formulas, gzip=style.is_gzip)
        async for rows in self._rows():
            await self.in_order(partial(append, self.name, rows, style.delimiter))

    async def _build(self, content: IO[bytes]) -> None:
        columns: dict[str, None] = {}
        async for rows in self._rows():
            columns |= dict.fromkeys(field for row in rows for field in row)
        writer = CsvWriter(delimiter=self.style.delimiter)
        async for rows in self._rows():
            if rows and columns:  # the first row makes the header
                rows[0], columns = columns | rows[0], {}
            content.write(writer.lines(rows, keep_formulas=self.style.keep_formulas))

    async def _rows(self) -> AsyncIterator[list[dict[str, Any]]]:
        async for chunk in self._chunks():
            yield parse_json(b"[%b]" % chunk[:-1])


class _Workbook(Table):
    @staticmethod
    def spooled(sheet: str | None, rows: Rows) -> bytes:
        xlsx_writer.check_rows(sheet, rows)
        return dump_json([sheet, rows]) + b"\n"

    async def extend(self) -> None:
        async with self._parts() as parts:
            await self.in_order(partial(self.files.rewrite, self.name, partial(self._extended, parts)))

    def _extended(self, parts: Parts, old: bytes) -> bytes:
        try:
            earlier = list(workbook_parts(gzip.gunzip(old) if gzip.is_gzip(old) else old)) if old else []
        except FormatError as error:
            raise FormatError(f"cannot add rows to {self.name}: {error}") from None
        xlsx_writer.write_workbook(new := io.BytesIO(), lambda: chain(earlier, parts()), self.folder)
        return gzip.packed(new.getvalue()) if self.style.is_gzip else new.getvalue()

    async def _build(self, content: IO[bytes]) -> None:
        async with self._parts() as parts:
            await asyncio.to_thread(xlsx_writer.write_workbook, content, parts, self.folder)

    @asynccontextmanager
    async def _parts(self) -> AsyncIterator[Parts]:
        """The spooled rows, read from a copy, since another thread cannot use the spool's SQLite connection."""
        with self._scratch() as copy:
            async for chunk in self._chunks():
                copy.write(chunk)

            def parts() -> Iterator[xlsx_writer.Part]:
                copy.seek(0)
                return map(parse_json, copy)

            yield parts


TABLES: Mapping[str, type[Table]] = {"csv": _Csv, "xlsx": _Workbook}
