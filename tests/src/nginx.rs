use crate::{
    Authority, scratch,
    server::{Server, free_port, system_program},
    until,
};

/// nginx with TLS in front of a receiver, which it tells of the client's certificate, connection and session.
pub struct Nginx {
    /// Refuses a client without a certificate.
    pub demanding: String,
    /// Takes any client. Under `/close` it ends each connection after one request.
    pub asking: String,
    _server: Server,
    _dir: tempfile::TempDir,
}

impl Nginx {
    pub async fn before(upstream: &str, own: &Authority, client_ca: &str) -> Self {
        let (dir, ports) = (scratch(), [free_port(), free_port()]);
        let [demanding, asking] = ports;
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{
                 access_log off; client_body_temp_path body; proxy_temp_path proxy;
                 fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                 ssl_certificate own.pem; ssl_certificate_key own.key; ssl_client_certificate clients.pem;
                 ssl_protocols TLSv1.2 TLSv1.3; ssl_session_cache shared:sessions:1m;
                 proxy_set_header X-Client $ssl_client_s_dn; proxy_set_header X-Connection $connection;
                 proxy_set_header X-Resumed $ssl_session_reused;
                 server {{ listen 127.0.0.1:{demanding} ssl; ssl_verify_client on; location / {{ proxy_pass {upstream}; }} }}
                 server {{
                     listen 127.0.0.1:{asking} ssl; ssl_verify_client optional;
                     location / {{ proxy_pass {upstream}; }}
                     location /close {{ keepalive_timeout 0; proxy_pass {upstream}; }}
                 }}
             }}"
        );
        for (name, text) in [
            ("nginx.conf", &*settings),
            ("own.pem", &own.certificate),
            ("own.key", &own.key),
            ("clients.pem", client_ca),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let server = Server::start(&system_program("nginx"), dir.path(), |command| {
            command.arg("-p").arg(dir.path()).args(["-c", "nginx.conf", "-e", "stderr"])
        });
        until("nginx listens", async || std::net::TcpStream::connect(("127.0.0.1", asking)).is_ok()).await;
        let [demanding, asking] = ports.map(|port| format!("https://127.0.0.1:{port}"));
        Self { demanding, asking, _server: server, _dir: dir }
    }
}
