//! JSON-RPC over StreamableHTTP, on connections that are kept open.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response, Url};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

const SESSION_HEADER: &str = "mcp-session-id";
/// How long a connection is worth waiting for once its reply has come.
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub struct Endpoint {
    client: Client,
    url: Url,
    session: RefCell<Option<HeaderValue>>,
}

impl Endpoint {
    pub fn new(url: Url, headers: HeaderMap, socket: Option<&str>) -> Result<Self> {
        let mut client =
            Client::builder().default_headers(headers).no_proxy().redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            // Loading the system's certificates takes longer than a server's whole start.
            client = client.tls_certs_only([]);
        }
        if let Some(socket) = socket {
            client = client.unix_socket(socket);
        }
        Ok(Self { client: client.build()?, url, session: RefCell::default() })
    }

    pub async fn announced_by(child: &mut Child) -> Result<Self> {
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().context("the server has no pipes")?).read_line(&mut line).await?;
        let ready: Value = serde_json::from_str(&line).context("the server did not announce its URL")?;
        let mut headers = HeaderMap::new();
        if let Some(token) = ready["token"].as_str() {
            headers.insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        }
        Self::new(ready["url"].as_str().unwrap_or_default().parse()?, headers, ready["socket"].as_str())
    }

    pub async fn send(&self, message: &Value, revision: &str) -> Result<Value> {
        let mut request = self.client.post(self.url.clone()).header(ACCEPT, "application/json, text/event-stream");
        let session = self.session.borrow().clone();
        let headers = [
            ("mcp-protocol-version", Some(revision)),
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", message["params"]["name"].as_str()),
            (SESSION_HEADER, session.as_ref().and_then(|id| id.to_str().ok())),
        ];
        for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            request = request.header(name, value);
        }
        let response = request.json(message).send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        ensure!(status.is_success(), "HTTP {status}: {:.200}", response.text().await.unwrap_or_default().trim());
        if let Some(id) = response.headers().get(SESSION_HEADER) {
            self.session.replace(Some(id.clone()));
        }
        if message["id"].is_null() {
            return Ok(Value::Null);
        }
        let kind = response.headers().get(CONTENT_TYPE);
        if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return reply_in_stream(response).await;
        }
        serde_json::from_slice(&response.bytes().await?).context("the reply is not JSON, so this is no MCP endpoint")
    }

    /// Says whether there was a session to end.
    pub async fn end_session(&self) -> bool {
        let Some(id) = self.session.take() else { return false };
        let _ = self.client.delete(self.url.clone()).header(SESSION_HEADER, id).timeout(DRAIN_TIME).send().await;
        true
    }
}

async fn reply_in_stream(mut response: Response) -> Result<Value> {
    let mut events = Events::default();
    loop {
        let chunk = response.chunk().await?.context("the stream ended without a reply")?;
        if let Some(reply) = events.feed(&chunk) {
            // Only a stream that is read to its end leaves its connection open for the next request.
            tokio::spawn(tokio::time::timeout(DRAIN_TIME, response.bytes()));
            return Ok(reply);
        }
    }
}

#[derive(Default)]
struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
}

impl Events {
    /// The first whole event that is a reply, and not a notification or a keep-alive.
    fn feed(&mut self, bytes: &[u8]) -> Option<Value> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if !piece.ends_with(b"\n") {
                break;
            }
            let line = std::mem::take(&mut self.line);
            if let Some(data) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(data);
            } else if line.trim_ascii().is_empty()
                && let Ok(message) = serde_json::from_slice::<Value>(&std::mem::take(&mut self.data))
                && message["method"].is_null()
            {
                return Some(message);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reply_is_found_however_the_stream_is_cut() {
        let stream = b"data:\nid: 0\n\n: ping\n\ndata: {\"method\":\"note\"}\n\ndata: {\"id\":\r\ndata: 7}\r\n\r\n";
        for size in 1..=stream.len() {
            let mut events = super::Events::default();
            assert_eq!(stream.chunks(size).find_map(|chunk| events.feed(chunk)), Some(serde_json::json!({ "id": 7 })));
        }
    }
}
