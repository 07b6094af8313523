//! A caller with an address of its own on the loopback network, who need not finish what it starts.

use std::net::Ipv4Addr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::Value;

#[derive(Clone, Copy)]
pub struct Stranger(pub u8);

fn split(url: &str) -> (&str, &str) {
    let rest = url.split_once("://").unwrap().1;
    rest.split_at(rest.find('/').unwrap_or(rest.len()))
}

/// A request's head. Each of `headers` ends in a line break.
pub fn head(method: &str, url: &str, headers: &str) -> String {
    let (host, path) = split(url);
    format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")
}

/// A whole request to the MCP endpoint at `base`.
pub fn mcp_request(base: &str, method: &str, params: Value) -> String {
    let body = serde_json::json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let body = body.to_string();
    let headers = format!("content-type: application/json\r\ncontent-length: {}\r\n", body.len());
    head("POST", &format!("{base}/v1/mcp"), &headers) + &body
}

impl Stranger {
    pub async fn connect(self, url: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::new(127, 0, 1, self.0), 0).into()).unwrap();
        socket.connect(split(url).0.parse().unwrap()).await.unwrap()
    }

    pub async fn send(self, url: &str, request: &str) -> TcpStream {
        let mut socket = self.connect(url).await;
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    pub async fn get(self, url: &str, headers: &str) -> TcpStream {
        self.send(url, &head("GET", url, headers)).await
    }
}

/// Reads an answer that has a `Content-Length`, and gives its status and body. None if the
/// connection ends first.
pub async fn read_answer(socket: &mut TcpStream) -> Option<(u16, Vec<u8>)> {
    let mut buffer = Vec::with_capacity(4096);
    loop {
        socket.read_buf(&mut buffer).await.ok().filter(|read| *read > 0)?;
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut answer = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head) = answer.parse(&buffer).unwrap() else { continue };
        let length =
            answer.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        let length: usize = str::from_utf8(length.unwrap().value).unwrap().parse().unwrap();
        if buffer.len() >= head + length {
            return Some((answer.code.unwrap(), buffer.split_off(head)));
        }
    }
}

/// A figure in KiB from a process's status, such as `VmHWM`, in MB.
pub fn memory_mb(pid: u32, figure: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(figure)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1.024 / 1e3
}
