"""What the history needs to know of a run's record."""

from foopipes.core.record import RunRecord

_REPORT_OVERHEAD = 250


def is_waiting(record: RunRecord) -> bool:
    """An invocation whose message is still in its queue. With an `error`, it was cancelled there."""
    return record.started_at is None and record.finished_at is None


def weight_of_reports(record: RunRecord) -> int:
    """Roughly their bytes in memory."""
    return sum([len(report["message"]) + _REPORT_OVERHEAD for reports in record.reports.values() for report in reports])


def keep_first_reports(record: RunRecord, most: int) -> None:
    if len(record.dead_letters) > most + 1:  # the last is that of the run itself, if it failed
        record.dead_letters = (*record.dead_letters[:most], record.dead_letters[-1])
    record.omitted_reports += sum(max(0, len(reports) - most) for reports in record.reports.values())
    record.reports = {level: reports[:most] for level, reports in record.reports.items()}
