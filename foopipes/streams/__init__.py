"""What Kafka, NATS, Redis, MQTT and the like have in common, so that each connector is only a client."""
