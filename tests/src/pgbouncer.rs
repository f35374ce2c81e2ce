use crate::{
    Database,
    database::PASSWORD,
    scratch,
    server::{Server, free_port, system_program},
};

/// PgBouncer with its default settings, which include session pooling.
pub struct PgBouncer {
    pub dsn: String,
    _server: Server,
    _dir: tempfile::TempDir,
}

impl PgBouncer {
    pub async fn before(database: &Database) -> Self {
        let (dir, port, upstream) = (scratch(), free_port(), database.port);
        // It refuses to run as root.
        let user = if nix::unistd::geteuid().is_root() { "user = nobody" } else { "" };
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={upstream}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n{user}\n"
        );
        std::fs::write(dir.path().join("pgbouncer.ini"), settings).unwrap();
        std::fs::write(dir.path().join("users"), format!("\"hub\" \"{PASSWORD}\"\n")).unwrap();
        let mut server =
            Server::start(&system_program("pgbouncer"), dir.path(), |command| command.arg("pgbouncer.ini"));
        server.printed("process up").await;
        let dsn = database.dsn.replace(&format!(":{upstream}/"), &format!(":{port}/"));
        Self { dsn, _server: server, _dir: dir }
    }
}
