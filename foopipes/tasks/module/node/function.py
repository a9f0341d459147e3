"""A function of a Node.js module."""

import asyncio
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foopipes.api import ArgumentError, CodeError, Item, Ready, RunContext, Setup, TaskError, parse_json
from foopipes.tasks.module.helpers import Helpers, StepPlace
from foopipes.tasks.module.node import frames
from foopipes.tasks.module.node.frames import Frame, Kind
from foopipes.tasks.module.node.worker import Send, Version, Workers

_RELATIVE_IMPORT = re.compile(rb"""\b(?:require|import|from)\s*+\(?\s*+["'](\.\.?/[^"'\n\0]{0,200})["']""")
_ENDINGS = ("", ".js", ".json", "/index.js")
_loads = itertools.count()


class NodeFunction:
    def __init__(self, file: Path, name: str | None, setup: Setup) -> None:
        if not (node := shutil.which("node")):
            raise ArgumentError(f"{file.name} needs Node.js, but there is no `node` on PATH", "module")
        try:
            sources = _with_imports(file)
        except OSError as error:
            raise ArgumentError(f"cannot read the module: {error}", "module") from None
        for source in sources:
            setup.watch(source)
        self._version = Version(file, hashlib.sha256(b"\0".join(sources.values())).digest(), next(_loads))
        self._node, self._file, self._name = node, str(file), name
        self._step = StepPlace(setup.address, setup.delivering)

    async def call(self, item: Item, run: RunContext, args: Mapping[str, Any]) -> Ready:
        binary = type(item.data) is bytes
        fields = item.last_json if binary and isinstance(item.last_json, dict) else {}
        context = {"args": dict(args), "metadata": {**fields, **run.metadata(item)}, "topic": run.message.topic}
        value = {"file": self._file, "name": self._name, "context": context, **({} if binary else {"data": item.data})}
        call = _NodeCall(item, run, self._step)
        worker = await run.host.shared(Workers).current(self._node, self._version)
        try:
            answer = await worker.call(value, item.data if binary else b"", call.start_request)
        finally:
            for request in call.requests:
                request.cancel()
        if answer.kind == Kind.ERROR:
            raise CodeError(answer.raw.decode(), transient=_content(answer))
        if answer.kind == Kind.MANY:
            return (call.item.with_data(data) for data in _content(answer))
        if answer.kind == Kind.BYTES:
            return call.item.with_data(answer.raw)
        return call.item.with_data(_content(answer)) if answer.json else None


class _NodeCall:
    def __init__(self, item: Item, run: RunContext, step: StepPlace) -> None:
        self.item = item
        self.requests: set[asyncio.Task[None]] = set()
        self._helpers = Helpers(self, run, step)

    def start_request(self, frame: Frame, send: Send) -> None:
        self.requests.add(request := asyncio.create_task(self._answer(frame, send)))
        request.add_done_callback(self.requests.discard)

    async def _answer(self, frame: Frame, send: Send) -> None:
        try:
            name, binary, *args = _content(frame)
            value = await getattr(self._helpers, name)(*args, *([frame.raw] if binary else []))
            if type(value) is bytes:
                send(frames.pack(Kind.BYTES, frame.call, frame.request, raw=value))
            else:
                send(frames.pack(Kind.ONE, frame.call, frame.request, value))
        except Exception as error:
            transient = isinstance(error, TaskError) and error.transient
            send(frames.pack(Kind.ERROR, frame.call, frame.request, transient, str(error).encode(errors="replace")))


def _content(frame: Frame) -> Any:
    try:
        return parse_json(frame.json)
    except TaskError as error:
        raise CodeError(f"what the module gave cannot be used: {error}") from None


def _with_imports(module: Path) -> dict[Path, bytes]:
    """The module, and the files that it names by a relative path, however indirectly."""
    sources: dict[Path, bytes] = {}
    waiting = [module]
    while waiting:
        if (file := waiting.pop()) not in sources:
            sources[file] = file.read_bytes()
            for name in _RELATIVE_IMPORT.findall(sources[file]):
                stem = os.path.normpath(file.parent / os.fsdecode(name))
                waiting += [path for ending in _ENDINGS if (path := Path(stem + ending)).is_file()][:1]
    return sources
