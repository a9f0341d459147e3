from foopipes.testing.queue_contract import ReplicatedQueueContract


class TestRabbitMq(ReplicatedQueueContract):
    pass
