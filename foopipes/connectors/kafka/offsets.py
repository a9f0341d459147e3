"""How far a group is in one partition. What is saved beside an offset is a stored format."""

import base64
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

_MARK = "foopipes1:"
_LONGEST_METADATA = 4000  # the broker's limit is 4,096


class Progress:
    """The offset to commit is the first that is unfinished, so nothing is lost.

    Which later ones are finished goes into the commit's metadata, so that the next reader need not repeat them.
    """

    def __init__(self, offset: int | None, metadata: str | None = None) -> None:
        self.position = offset
        """The next offset to be fetched."""
        self.committed = offset, metadata or ""
        self.is_paused: bool | None = None
        self.is_owned = True
        self._inherited: deque[int] = deque()
        """What the last reader left unfinished, and then the first offset that it had not seen."""
        if offset is not None and metadata and metadata.startswith(_MARK):
            with suppress(ValueError, zlib.error):
                gaps = zlib.decompress(base64.b64decode(metadata.removeprefix(_MARK))).split()
                self._inherited.extend(accumulate(map(int, gaps), initial=offset))

    def take(self, offset: int) -> bool:
        """Whether the message that was fetched has yet to run."""
        self.reach(offset)
        self.position = offset + 1
        return not self._inherited or (self._inherited[0] == offset and self._inherited.popleft() == offset)

    def reach(self, offset: int) -> None:
        """Notes that every message before this offset has been fetched."""
        if self.position is not None and offset < self.position:  # the log was cut back, or made anew
            self._inherited.clear()
        while self._inherited and self._inherited[0] < offset:
            self._inherited.popleft()
        self.position = offset

    def to_commit(self, unfinished: Sequence[int]) -> tuple[int | None, str]:
        if self.position is None:
            return self.committed
        offsets = [*sorted(each for each in unfinished if each < self.position), *(self._inherited or [self.position])]
        if offsets[-1] - offsets[0] < len(offsets):
            return offsets[0], ""
        gaps = " ".join(str(later - earlier) for earlier, later in pairwise(offsets))
        metadata = _MARK + base64.b64encode(zlib.compress(gaps.encode())).decode()
        return offsets[0], metadata if len(metadata) <= _LONGEST_METADATA else ""
