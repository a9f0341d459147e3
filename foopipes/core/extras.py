"""Drivers that are installed only by those who need them."""

from importlib import import_module

from foopipes.core.errors import ArgumentError

_DRIVERS = {
    "postgres": "asyncpg",
    "mysql": "asyncmy",
    "kafka": "confluent_kafka",
    "nats": "nats",
    "redis": "redis",
    "mqtt": "paho.mqtt",
    "s3": "obstore",
    "sftp": "asyncssh",
}


def require_extra(extra: str, argument: str | None = None) -> None:
    """At load: raises `ArgumentError`, pointing at the argument, unless the extra's driver can be imported."""
    driver = _DRIVERS[extra]
    try:
        import_module(driver)
    except ImportError as error:
        raise ArgumentError(
            f"the driver {driver} cannot be imported ({error}): in Foopipes' source folder, "
            f"run pip install '.[{extra}]'",
            argument,
        ) from None
