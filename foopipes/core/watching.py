"""Waiting until something changes in a folder."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Self

log = logging.getLogger(__name__)

_STEP_MILLISECONDS = 100
_POLL_SECONDS = 1.0
# Network shares and some container mounts send no notices.
_LONGEST_SILENCE_SECONDS = 15.0


class Watch:
    """Tells that something may have changed, and leaves it to the caller to look. No change after entry is missed.

    A path that is a file, or is not there yet, is watched through the nearest folder, and so is what it links to.
    """

    def __init__(self, paths: Iterable[Path], *, recursive: bool = False, until: asyncio.Event | None = None) -> None:
        self._paths = [path.absolute() for path in paths]
        self._recursive = recursive
        self._until = until or asyncio.Event()
        self._changed = asyncio.Event()
        self._closed = threading.Event()

    async def __aenter__(self) -> Self:
        notify = partial(asyncio.get_running_loop().call_soon_threadsafe, self.wake)
        # A thread of its own: it would hold a place in the loop's executor for good.
        self._thread = threading.Thread(target=self._run, args=(notify,), name="watch")
        self._thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed.set()
        await asyncio.to_thread(self._thread.join)

    def wake(self) -> None:
        self._changed.set()

    async def wait(self, timeout: float | None = None) -> bool:
        """Waits for a change since the last call, a `wake` or the timeout. False once `until` is set."""
        waits = [asyncio.create_task(event.wait()) for event in (self._changed, self._until)]
        try:
            await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        self._changed.clear()
        return not self._until.is_set()

    def _run(self, notify: Callable[[], object]) -> None:
        polling = os.environ.get("FOOPIPES_POLL_FILES", "").lower() in ("1", "true")
        warned = False
        while not self._closed.is_set():
            try:
                if not polling:
                    with suppress(FileNotFoundError):  # It went away just now.
                        self._follow(notify)
                        continue
            except (OSError, RuntimeError, ValueError) as error:
                if not warned:
                    log.warning("cannot watch %s; polling while that lasts: %s", self._paths[0], error)
                warned = True
            notify()
            self._closed.wait(_POLL_SECONDS)

    def _follow(self, notify: Callable[[], object]) -> None:
        """Until other folders need watching."""
        import watchfiles

        # It logs each change. With the log in a watched folder, that would be the next change.
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        folders = self._folders()
        recursive = self._recursive and all(path.is_dir() for path in self._paths)
        batches = watchfiles.watch(
            *sorted(folders),
            watch_filter=None,
            debounce=0,
            step=_STEP_MILLISECONDS,
            rust_timeout=_STEP_MILLISECONDS,
            yield_on_timeout=True,
            stop_event=self._closed,
            debug=False,
            force_polling=False,
            recursive=recursive,
            ignore_permission_denied=recursive,
        )
        with closing(batches):
            # The first batch shows that watching has begun, and stands for whatever changed before that.
            due = 0.0
            for changes in batches:
                if changes or time.monotonic() >= due:
                    due = time.monotonic() + _LONGEST_SILENCE_SECONDS
                    notify()
                    # A folder that was removed or renamed takes its watch along.
                    if self._folders() != folders or any(path in folders for _, path in changes):
                        return

    def _folders(self) -> set[str]:
        return {
            os.path.realpath(next(folder for folder in (path, *path.parents) if folder.is_dir()))
            for written in self._paths
            for path in (written, Path(os.path.realpath(written)))
        }
