"""Judges the evidence of one campaign. It looks at nothing else."""

import contextlib
import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from tests.chaos.topology import COUNTED_LANES, REFUSAL

FILES = ("ledger", "later", "pairs", "counts", "windows", "joins")
INDICES = ("orders", "parts", "rows")

_FIELDS = (("n", "lane", "pair", "trick"), ("lane", "start", "count", "numbers"), ("order", "later"))
_TRUE_REASONS = {"fail": ("failed", REFUSAL), "crash": ("crashes", "crashed")}


@dataclass
class Evidence:
    accepted: set
    in_order: set
    tricks: dict
    stored: dict
    """The keys in each index."""
    files: dict
    """The bytes of each appended file."""
    posted: set
    dead: list
    cursor: int
    passed_over: list
    one_database: bool
    """Whether queue and state commit together. If not, a redelivery counts again."""
    open_joins: int
    mishaps: list = field(default_factory=list)
    """Exits that no fault accounts for, tracebacks, recoveries that did not come, and faults that had no effect."""
    leftovers: list = field(default_factory=list)
    """Processes that outlived the daemons."""


class Verdict:
    def __init__(self, evidence):
        self._evidence = evidence
        self._lines = {name: content.split(b"\n") for name, content in evidence.files.items()}
        self._records = {name: list(filter(None, map(_record, lines[:-1]))) for name, lines in self._lines.items()}
        self.accepted = evidence.accepted
        self.dead = {letter["data"]["n"] for letter in evidence.dead if self._is_true(letter)} & self.accepted
        self.lost = set().union(*self.missing.values())
        self.delivered = self.accepted - self.dead - self.lost
        self.duplicates = sum(count - 1 for count in Counter(r["n"] for r in self._records["ledger"]).values())

    @cached_property
    def violations(self):
        """Examples by what is wrong. Empty if all is well."""
        evidence = self._evidence
        unstored = [row for row in range(1, evidence.cursor + 1) if str(row) not in evidence.stored["rows"]]
        found = {
            **{f"lost from {place}": sorted(numbers) for place, numbers in self.missing.items()},
            "dead without a true reason": [letter for letter in evidence.dead if not self._is_true(letter)],
            "the cursor was ahead of rows": evidence.passed_over + unstored,
            "miscounted": self.miscounted,
            "wrong windows": self._wrong_windows(),
            "wrong joins": self.wrong_joins,
            "out of order": list(self._overtaken()),
            "half a record": list(self._torn()),
            "did not recover cleanly": evidence.mishaps,
            "processes left behind": evidence.leftovers,
        }
        return {what: examples for what, examples in found.items() if examples}

    @cached_property
    def missing(self):
        """A dead letter of `orders` stands for what that pipeline would have done, and for nothing else."""
        stored, records, alive = self._evidence.stored, self._records, self.accepted - self.dead
        pairs = {record["n"] // 2 for record in records["pairs"]}
        return {
            "orders": {n for n in alive if str(n) not in stored["orders"]},
            "parts": {n for n in alive if not {f"{n}-0", f"{n}-1"} <= stored["parts"]},
            "later": alive - {record["n"] for record in records["later"]},
            "ledger": self.accepted - {record["n"] for record in records["ledger"]},
            "pairs": {n for n in self.accepted if n // 2 not in pairs},
            "windows": self.accepted - {n for window in records["windows"] for n in window["numbers"]},
            "joins": alive - {pair["order"]["n"] for pair in records["joins"]},
            "the API": self.accepted - self._evidence.posted,
        }

    @cached_property
    def miscounted(self):
        """The lanes whose counter is off, and by how much. The ledger also has those that came without an answer."""
        exact = self._evidence.one_database
        lanes = {r["n"]: r["lane"] for r in self._records["ledger"] if exact or r["n"] in self.accepted}
        due, counted = Counter(lane for lane in lanes.values() if lane < COUNTED_LANES), Counter()
        for record in self._records["counts"]:
            counted[record["lane"]] = max(record["count"], counted[record["lane"]])
        return [(lane, off) for lane in due | counted if (off := counted[lane] - due[lane]) < 0 or (off and exact)]

    def _wrong_windows(self):
        """A window's run may be repeated, but no message is in two windows, or twice in one."""
        windows = {(w["lane"], w["start"], w["count"], tuple(w["numbers"])) for w in self._records["windows"]}
        spans, numbers = Counter(window[:2] for window in windows), Counter(n for window in windows for n in window[3])
        repeated = [what for counter in (spans, numbers) for what, count in counter.items() if count > 1]
        return repeated + [window for window in windows if window[2] != len(window[3])]

    @cached_property
    def wrong_joins(self):
        """A message that was counted twice would be left waiting for a second partner."""
        pairs = [(pair["order"]["n"], pair["later"]["n"]) for pair in self._records["joins"]]
        unpaired = {record["n"] for record in self._records["ledger"]} - {n for n, _ in pairs}
        surplus = self._evidence.open_joins - len(unpaired)
        return [pair for pair in pairs if pair[0] != pair[1]] + ([f"{surplus} more are open"] if surplus else [])

    def _is_true(self, letter):
        trick = self._evidence.tricks.get(letter["data"].get("n"))
        reason, words = _TRUE_REASONS.get(trick, (None, None))
        return (letter["pipeline"], letter["reason"]) == ("orders", reason) and words in str(letter["error"])

    def _overtaken(self):
        """A redelivery may repeat earlier messages, so it is first appearances that count."""
        seen, latest = set(), {}
        for record in self._records["ledger"]:
            n, lane = record["n"], record["lane"]
            if n in self._evidence.in_order and n not in seen:
                if n < latest.get(lane, 0):
                    yield f"{n} after {latest[lane]}"
                seen.add(n)
                latest[lane] = n

    def _torn(self):
        for name, (*lines, unended) in self._lines.items():
            yield from (f"{name}: {line!r}" for line in lines if not _record(line))
            if unended:
                yield f"{name}: {unended!r}"


def _record(line):
    with contextlib.suppress(ValueError):
        record = json.loads(line)
        if isinstance(record, dict) and any({*fields, "revision"} <= record.keys() for fields in _FIELDS):
            return record
