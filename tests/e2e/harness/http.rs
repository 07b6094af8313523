use farebox_wire::x402::decode_header;
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    pub base: String,
    pub key: Option<String>,
}

fn client(kept_connections: usize) -> reqwest::Client {
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(farebox_kit::tls::client().unwrap());
    client
        .no_proxy()
        .pool_max_idle_per_host(kept_connections)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

impl Api {
    pub fn new(base: &str) -> Self {
        // Each test has a runtime and a server of its own, so no connection is kept.
        static CLIENT: std::sync::LazyLock<reqwest::Client> =
            std::sync::LazyLock::new(|| client(0));
        Self { client: CLIENT.clone(), base: base.to_owned(), key: None }
    }

    /// Keeps its connections open, for load.
    pub fn pooled(base: &str) -> Self {
        Self { client: client(usize::MAX), ..Self::new(base) }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: Some(key.trim().to_owned()), ..self.clone() }
    }

    pub fn anonymous(&self) -> Self {
        Self { key: None, ..self.clone() }
    }

    pub fn at(&self, method: Method, url: &str) -> RequestBuilder {
        self.key
            .iter()
            .fold(self.client.request(method, url), |request, key| request.bearer_auth(key))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.at(method, &format!("{}{path}", self.base))
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.request(Method::GET, path).answer().await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.request(Method::POST, path).json(&body).answer().await
    }

    /// Calls a node.
    pub async fn node(&self, method: &str, params: Value) -> Value {
        let call =
            serde_json::json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let mut answer = self.post("/", call).await.ok();
        assert!(answer.get("error").is_none(), "{method}: {answer}");
        answer["result"].take()
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.request(Method::DELETE, path).answer().await
    }
}

pub trait Exchange: Sized {
    async fn try_answer(self) -> reqwest::Result<Answer>;

    async fn answer(self) -> Answer {
        self.try_answer().await.unwrap()
    }
}

impl Exchange for RequestBuilder {
    async fn try_answer(self) -> reqwest::Result<Answer> {
        let response = self.send().await?;
        Ok(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.text().await?,
        })
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()
    }

    /// Checks the status and the code of an error, and returns its message.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.json()["error"].as_str()), (status, Some(code)), "{self:?}");
        super::text(&self.json()["message"])
    }

    /// Checks that this refuses a payment for `reason`, with fresh terms.
    #[track_caller]
    pub fn rechallenges(&self, reason: &str) {
        self.fails(402, reason);
        assert_eq!(self.challenge()["error"], reason);
    }

    /// Checks that this names a used payment, and asks for no other.
    #[track_caller]
    pub fn is_spent(&self, settlement: &str) {
        self.fails(402, "payment_spent");
        assert_eq!(
            (self.json()["settlement"].as_str(), self.header("payment-required")),
            (Some(settlement), None)
        );
    }

    #[track_caller]
    pub fn decoded(&self, name: &str) -> Value {
        let header = self.header(name).unwrap_or_else(|| panic!("no {name}: {self:?}"));
        serde_json::from_slice(&decode_header(header.as_bytes()).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn challenge(&self) -> Value {
        assert_eq!(self.status, 402, "{self:?}");
        self.decoded("payment-required")
    }

    /// Checks that this was paid for and served, and returns the transaction.
    #[track_caller]
    pub fn paid(&self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        assert_eq!(self.decoded("payment-response")["success"], true);
        super::text(&self.decoded("payment-response")["transaction"])
    }
}

/// Sends a request line that no URL library has tidied, and returns the status.
pub async fn raw(method: &str, url: &str, headers: &str) -> u16 {
    let (host, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut socket = tokio::net::TcpStream::connect(host).await.unwrap();
    let request = format!("{method} /{path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut line = [0; 12];
    socket.read_exact(&mut line).await.unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}
