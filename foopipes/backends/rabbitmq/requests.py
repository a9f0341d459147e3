"""The AMQP requests that name a queue or an exchange.

pamqp lets only some ASCII into a name, where RabbitMQ takes any UTF-8, as in a pipeline called `größe`.
"""

from pamqp import commands


class _AnyName:
    def validate(self) -> None:
        """Leaves that to the broker."""


class DeclareExchange(_AnyName, commands.Exchange.Declare): ...


class DeclareQueue(_AnyName, commands.Queue.Declare): ...


class DeleteQueue(_AnyName, commands.Queue.Delete): ...


class Purge(_AnyName, commands.Queue.Purge): ...


class Bind(_AnyName, commands.Queue.Bind): ...


class Unbind(_AnyName, commands.Queue.Unbind): ...


class Consume(_AnyName, commands.Basic.Consume): ...


class Get(_AnyName, commands.Basic.Get): ...
