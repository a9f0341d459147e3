"""Keeps scripts, Python modules and plugins off the network during a test."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# By audit event: which of its arguments is the address.
_ADDRESS = {
    "socket.connect": 1,
    "socket.sendto": 1,
    "socket.sendmsg": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyname": 0,
    "socket.gethostbyaddr": 0,
}
_guards: list[list[str]] = []


@contextmanager
def offline() -> Iterator[list[str]]:
    """Gives the addresses that were refused. It also keeps `__pycache__` out of the project."""
    _install_hook()
    _guards.append([])
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield _guards[-1]
    finally:
        sys.dont_write_bytecode = writes
        _guards.pop()


@cache
def _install_hook() -> None:
    """Runs only once, because an audit hook cannot be removed."""
    sys.addaudithook(_refuse)


def _refuse(event: str, arguments: tuple[Any, ...]) -> None:
    if _guards and event in _ADDRESS and (address := arguments[_ADDRESS[event]]) is not None:
        shown = ":".join(map(str, address[:2])) if isinstance(address, tuple) else str(address)
        _guards[-1].append(shown)
        raise PermissionError(f"a test has no network, and cannot reach {shown}")
