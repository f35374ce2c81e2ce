use lapin::{
    Channel, Connection, ConnectionProperties,
    message::BasicGetMessage,
    options::{BasicGetOptions, QueueDeclareOptions},
};

use crate::{
    Value, json, scratch,
    server::{Server, free_port, installed},
};

/// A RabbitMQ node, with a port mapper of its own.
pub struct RabbitMq {
    pub port: u16,
    node: Option<Server>,
    mapper: (u16, Server),
    dir: tempfile::TempDir,
}

impl RabbitMq {
    pub const PASSWORD: &str = "rabbit-password";

    pub async fn start() -> Self {
        let (dir, port, mapper_port) = (scratch(), free_port(), free_port());
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\ndefault_user = hub\ndefault_pass = {}\nmax_message_size = 100000\n\
             log.console = true\nlog.file = false\n",
            Self::PASSWORD
        );
        std::fs::write(dir.path().join("rabbitmq.conf"), settings).unwrap();
        let mapper = Server::start(&installed("rabbitmq/bin/epmd"), dir.path(), |command| {
            command.args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()])
        });
        let mut broker = Self { port, node: None, mapper: (mapper_port, mapper), dir };
        broker.restart().await;
        broker
    }

    pub fn kill(&mut self) {
        self.node = None;
    }

    pub async fn restart(&mut self) {
        let dir = self.dir.path();
        let erlang = "-start_epmd false +S 1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}";
        let node = Server::start(&installed("rabbitmq/server").canonicalize().unwrap(), dir, |command| {
            command
                .env("PATH", format!("{}:/usr/bin:/bin", installed("rabbitmq/bin").display()))
                .env("ERL_EPMD_PORT", self.mapper.0.to_string())
                .env("RABBITMQ_DIST_PORT", free_port().to_string())
                .env("RABBITMQ_NODENAME", "rabbit@localhost")
                .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", erlang)
                .env("RABBITMQ_CONFIG_FILE", dir.join("rabbitmq.conf"))
                .env("RABBITMQ_ENABLED_PLUGINS_FILE", dir.join("plugins"))
                .env("RABBITMQ_MNESIA_BASE", dir.join("data"))
                .env("RABBITMQ_LOG_BASE", dir)
        });
        self.node.insert(node).printed("Server startup complete").await;
    }

    /// For the default exchange.
    pub fn sink(&self, queue: &str) -> Value {
        json!({"kind": "rabbitmq", "url": self.url(), "exchange": "", "routing_key": queue})
    }

    fn url(&self) -> String {
        format!("amqp://hub:{}@127.0.0.1:{}", Self::PASSWORD, self.port)
    }

    async fn channel(&self) -> (Connection, Channel) {
        let connection = Connection::connect(&self.url(), ConnectionProperties::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        (connection, channel)
    }

    pub async fn declare(&self, queue: &str) {
        let (_connection, channel) = self.channel().await;
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(queue.into(), durable, Default::default()).await.unwrap();
    }

    /// Takes all that the queue has.
    pub async fn drain(&self, queue: &str) -> Vec<BasicGetMessage> {
        let ((_connection, channel), mut messages) = (self.channel().await, Vec::new());
        while let Some(message) =
            channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap()
        {
            messages.push(message);
        }
        messages
    }
}
