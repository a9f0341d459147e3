"""Which pipelines have published to which, so that `--until-idle` follows a chain through a stream to its end."""

from collections import defaultdict
from collections.abc import Sequence


class Feeding:
    def __init__(self) -> None:
        self._receivers: defaultdict[str, set[str]] = defaultdict(set)
        self._fed: set[str] = set()

    def note(self, publisher: str, receivers: Sequence[str]) -> None:
        self._receivers[publisher].update(receivers)
        self._fed.update(receivers)

    def take_fed(self) -> set[str]:
        """Those that were published to since the last call. One that feeds itself would never end, and is left out."""
        fed, self._fed = self._fed, set()
        return {pipeline for pipeline in fed if pipeline not in self._downstream(pipeline)}

    def _downstream(self, pipeline: str) -> list[str]:
        reached = list(self._receivers[pipeline])
        for one in reached:
            reached += self._receivers[one].difference(reached)
        return reached
