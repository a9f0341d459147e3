import threading
from collections import defaultdict

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.brokers.base import PASSWORD, USER, BrokerServer, Seen
from tests.support.server import free_ports, require
from tests.support.waiting import wait_until

_PROGRAM = "/usr/sbin/mosquitto"


class MosquittoServer(BrokerServer):
    """With Mosquitto's own limits. `secure_url` asks for TLS and a client certificate."""

    kind = scheme = "mqtt"
    separator = "/"

    def __init__(self):
        require(_PROGRAM, "mosquitto")
        super().__init__()
        [tls_port] = free_ports(1)
        self.secure_url = f"mqtts://127.0.0.1:{tls_port}"
        passwords = self._write("passwords", "")
        self._run("/usr/bin/mosquitto_passwd", "-b", passwords, USER, PASSWORD)
        lines = [
            *("allow_anonymous true", f"password_file {passwords}", "set_tcp_nodelay true", "max_packet_size 1000000"),
            *("persistence true", f"persistence_location {self.folder}/", f"listener {self.port} 127.0.0.1"),
            *(f"listener {tls_port} 127.0.0.1", "require_certificate true", f"cafile {self.ca_file}"),
            *(f"certfile {self._certificate}", f"keyfile {self._certificate}"),
        ]
        self._config = self._write("config", "\n".join([*lines, ""]))
        self._seen = defaultdict(list)
        self._listener = None

    def make_topics(self, *topics):
        """Only listens, as the broker keeps nothing to look at later."""
        if not self._listener:
            self._listener = self._connect("listener")
            self._listener.on_message = self._note
        subscribed = threading.Event()
        self._listener.on_subscribe = lambda *_: subscribed.set()
        wait_until(self._listener.is_connected)
        self._listener.subscribe([(topic, paho.SubscribeOptions(1)) for topic in topics])
        assert subscribed.wait(30)

    def seen(self, topic):
        return list(self._seen[topic])

    def _send(self, topic, messages, headers, **options):
        client, properties = self._connect(""), Properties(PacketTypes.PUBLISH)
        if headers:
            properties.UserProperty = list(headers.items())
        options = {"qos": 1, "properties": properties, **options}
        for sent in [client.publish(topic, body, **options) for body, _ in messages]:
            sent.wait_for_publish(60)
        client.disconnect()

    def retain(self, topic, body):
        self._send(topic, [(body, None)], {}, retain=True)

    def _note(self, _client, _data, message):
        self._seen[message.topic].append(Seen(message.payload, dict(getattr(message.properties, "UserProperty", ()))))

    def _connect(self, id_):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, id_, protocol=paho.MQTTv5)
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval, properties.ReceiveMaximum = 3600 * bool(id_), 60_000
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", self.port, clean_start=not id_, properties=properties)
        client.loop_start()
        wait_until(client.is_connected)
        return client

    def _command(self):
        return [_PROGRAM, "-c", self._config]
