use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufStream},
    net::TcpStream,
};

use crate::{
    Value, scratch,
    server::{Server, free_port, installed},
};

pub struct Redis {
    pub address: String,
    _server: Server,
    _dir: tempfile::TempDir,
}

impl Redis {
    pub const PASSWORD: &str = "redis-password";

    pub async fn start() -> Self {
        let (dir, port) = (scratch(), free_port().to_string());
        let mut server = Server::start(&installed("redis/bin/redis-server"), dir.path(), |command| {
            command.args([
                "--bind",
                "127.0.0.1",
                "--port",
                &port,
                "--save",
                "",
                "--requirepass",
                Self::PASSWORD,
            ])
        });
        server.printed("Ready to accept").await;
        Self { address: format!("127.0.0.1:{port}"), _server: server, _dir: dir }
    }

    /// Returns how many subscribers got it.
    pub async fn publish(&self, channel: &str, message: Value) -> usize {
        let mut stream = BufStream::new(TcpStream::connect(&self.address).await.unwrap());
        let commands = format!("AUTH {}\r\nPUBLISH {channel} '{message}'\r\n", Self::PASSWORD);
        stream.write_all(commands.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        let mut lines = stream.lines();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "+OK");
        lines.next_line().await.unwrap().unwrap()[1..].parse().unwrap()
    }
}
