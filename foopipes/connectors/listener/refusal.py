"""How any part of the listener turns a request away."""

from http import HTTPStatus


class Refusal(Exception):
    """The caller is told the reason, so it names nothing private."""

    def __init__(self, status: HTTPStatus, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers or {}


def unavailable(reason: str) -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, reason, {"Retry-After": "5"})


def too_large(limit: int) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is larger than maxBodySize, {limit:,} bytes")
