import shutil

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from cryptography.hazmat.primitives import serialization

from tests.support.brokers.base import PASSWORD, USER, BrokerServer, Seen
from tests.support.server import free_ports, installed_folder, require
from tests.support.waiting import wait_until

_JARS = installed_folder("kafka") / "lib"


class KafkaServer(BrokerServer):
    """`secure_url` asks for TLS, a client certificate and SASL. It makes no topic by itself."""

    kind = scheme = "kafka"

    def __init__(self):
        require(_JARS, "", install=".ci/install-kafka")
        super().__init__()
        linked, secure, controller = free_ports(3)
        self.link.close()
        self.link = type(self.link)(f"kafka://127.0.0.1:{linked}")
        self.secure_url = f"kafkas://127.0.0.1:{secure}"
        self.settings = {"bootstrap.servers": f"127.0.0.1:{self.port}", "log_level": 0, "reconnect.backoff.max.ms": 200}
        ports = {"PLAIN": self.port, "LINKED": linked, "SECURE": secure}
        listed = lambda ports: ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())  # noqa: E731
        modules = "org.apache.kafka.common.security"
        config = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.folder / "data",
            "listeners": listed({**ports, "CONTROLLER": controller}),
            "advertised.listeners": listed({**ports, "LINKED": self.link.port}),
            "listener.security.protocol.map": "PLAIN:PLAINTEXT,LINKED:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
            "inter.broker.listener.name": "PLAIN",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._keystore(),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.secure.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.secure.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            ),
            "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        }
        self._config = self._write("config", "".join(f"{name}={value}\n" for name, value in config.items()))
        scram = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        self._run(*_java("kafka.tools.StorageTool", "format", "-t", "a" * 21 + "A", "-c", self._config, "-S", scram))

    def make_topics(self, *topics, partitions=4):
        admin = AdminClient(self.settings)
        for made in admin.create_topics([NewTopic(topic, partitions, 1) for topic in topics]).values():
            made.result()
        wait_until(lambda: all(topic in admin.list_topics(timeout=30).topics for topic in topics))

    def send_to_partitions(self, topic, bodies_by_partition):
        producer = Producer(self.settings)
        for partition, bodies in bodies_by_partition.items():
            for body in bodies:
                producer.produce(topic, body, partition=partition)
        assert not producer.flush(60)

    def committed(self, group):
        admin = AdminClient(self.settings)
        [found] = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]).values()
        return {(each.topic, each.partition): each.offset for each in found.result().topic_partitions}

    def members(self, group):
        """How many have partitions."""
        admin = AdminClient(self.settings)
        found = admin.describe_consumer_groups([group])[group]
        if found.exception():  # a new broker has no coordinator yet
            return 0
        return sum(bool(member.assignment.topic_partitions) for member in found.result().members)

    def seen(self, topic):
        options = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer, found = Consumer(self.settings | options | {"fetch.wait.max.ms": 10}), []
        partitions = consumer.list_topics(topic, 30).topics[topic].partitions
        consumer.assign([TopicPartition(topic, number, 0) for number in partitions])
        ended = set()
        while len(ended) < len(partitions):
            if (message := consumer.poll(30)).error():
                ended.add(message.partition())
            else:
                headers = {name: value.decode() for name, value in message.headers() or ()}
                found.append(Seen(message.value(), headers, message.key(), message.partition()))
        consumer.close()
        return found

    def _send(self, topic, messages, headers):
        """Those with no key go to one partition, and so keep their order."""
        producer, errors = Producer(self.settings | {"enable.idempotence": True}), []
        for body, key in messages:
            place = {"partition": 0} if key is None else {"key": key}
            producer.produce(topic, body, headers=headers, on_delivery=lambda error, _: errors.append(error), **place)
        assert not producer.flush(60) and not any(errors), errors

    def _keystore(self):
        issued = self.authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return self._write("keystore.pem", (pkcs8 + issued.cert_chain_pems[0].bytes()).decode())

    def _command(self):
        return _java("kafka.Kafka", self._config)

    def _is_ready(self):
        try:
            return bool(AdminClient(self.settings).list_topics(timeout=1).brokers)
        except KafkaException:
            return False


def _java(*arguments):
    return [shutil.which("java"), "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{_JARS}/*", *arguments]
