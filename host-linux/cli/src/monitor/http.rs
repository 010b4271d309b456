//! As much HTTP as Prometheus needs: one GET on each connection.

use super::{Monitored, Timed, metrics};
use std::io::{self, Read, Write};
use std::net::TcpStream;

const MAX_REQUEST: usize = 8 << 10;

pub fn answer(stream: &mut Timed<TcpStream>, relay: &Monitored) -> io::Result<()> {
    let mut buffer = vec![0; MAX_REQUEST];
    let mut len = 0;
    let (status, body, is_head) = loop {
        let read = stream.read(&mut buffer[len..])?;
        len += read;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..len]) {
            Ok(httparse::Status::Partial) if read > 0 && len < MAX_REQUEST => continue,
            Ok(httparse::Status::Complete(_)) => {}
            _ => {
                break (
                    "400 Bad Request",
                    "this is no HTTP request of up to 8 KiB\n".into(),
                    false,
                );
            }
        }
        let (status, body) =
            match (request.method, request.path.and_then(|path| path.split('?').next())) {
                (Some("GET" | "HEAD"), Some("/metrics")) => match relay.control.report() {
                    Some(report) => ("200 OK", metrics::text(relay, &report)?),
                    None => {
                        ("503 Service Unavailable", "the relay's threads do not answer\n".into())
                    }
                },
                (Some("GET" | "HEAD"), _) => {
                    ("404 Not Found", "the metrics are at /metrics\n".into())
                }
                _ => ("501 Not Implemented", "use GET\n".into()),
            };
        break (status, body, request.method == Some("HEAD"));
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        prometheus::TEXT_FORMAT,
        body.len()
    );
    stream.write_all((head + if is_head { "" } else { &body }).as_bytes())
}
