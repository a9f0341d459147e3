"""Where messages and state are kept: the data folder, RabbitMQ, or memory."""
