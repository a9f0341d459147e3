"""Reading a watched file as it was when it triggered, and never another version in its place."""

import hashlib
from array import array
from collections.abc import AsyncGenerator
from contextlib import aclosing

from foopipes.api import Files, FolderWatchers, RunContext, Superseded, TaskError, WatchedVersion


async def read_version(
    files: Files, name: str, version: WatchedVersion, run: RunContext
) -> AsyncGenerator[bytes, None]:
    """Checks the whole file's hash before it gives any content, since a streamed row cannot be taken back."""
    digest, checksums = hashlib.sha256(), array("q")
    try:
        async with aclosing(files.read(name)) as chunks:
            async for chunk in chunks:
                digest.update(chunk)
                checksums.append(hash(chunk))
    except TaskError:
        await _end_if_superseded(name, version, run)
        raise
    if digest.hexdigest() != version.sha256:
        await _end_if_superseded(name, version, run)
        if not _is_replay(run):
            raise TaskError(f"{name} was replaced after it triggered this run, so that version of it cannot be read")
    return _read_unchanged(files, name, checksums)


def _is_replay(run: RunContext) -> bool:
    return bool(run.message.envelope.replays or run.message.envelope.upstream_replays)


async def _end_if_superseded(name: str, version: WatchedVersion, run: RunContext) -> None:
    """A file that was mended has a run of its own, so a replay that read it too would deliver it twice."""
    envelope, watcher = run.message.envelope, run.host.shared(FolderWatchers).get(version.watcher)
    is_direct = envelope.trigger == version.watcher
    if watcher is None or not watcher.sends_to(run.record.pipeline if is_direct else None):
        return
    if _is_replay(run) or is_direct:
        taken = await watcher.versions_since(version.name, run.message.time)
        if is_direct and not envelope.resume and version.sha256 in (*taken.archived, taken.last_archived):
            raise Superseded(f"{name} is archived, since its runs have already succeeded")
        if _is_replay(run) and {*taken.archived, taken.present} - {version.sha256, None}:
            raise Superseded(f"{name} was saved again, and the new version has a run of its own")


async def _read_unchanged(files: Files, name: str, checksums: "array[int]") -> AsyncGenerator[bytes, None]:
    changed = f"{name} was replaced while this run was reading it, so the rest of that version cannot be read"
    expected = iter(checksums)
    async with aclosing(files.read(name)) as chunks:
        async for chunk in chunks:
            if hash(chunk) != next(expected, None):
                raise TaskError(changed)
            yield chunk
    if next(expected, None) is not None:
        raise TaskError(changed)
