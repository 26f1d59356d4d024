//! A scripted model on loopback, which notes when each request comes and each reply goes.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const MODEL: &str = "scripted";
/// What an agent is told that its prompt takes. This keeps any script far from compaction and from a cost limit.
const BYTES_PER_TOKEN: usize = 16;

pub struct Script {
    /// The assistant's messages, in order.
    pub replies: Vec<Value>,
    /// How long the model takes over each.
    pub delay: Duration,
}

#[derive(Default)]
pub struct Log {
    pub asked: Vec<Instant>,
    pub answered: Vec<Instant>,
    pub first_request: Bytes,
    pub last_request: Bytes,
    /// Read at the last request, when the agent has done all its turns and is still alive.
    pub peak_mib: f64,
    agent: Option<u32>,
}

pub struct Endpoint {
    pub base_url: String,
    shared: Arc<Shared>,
    server: tokio::task::JoinHandle<std::io::Result<()>>,
}

struct Shared {
    script: Script,
    log: Mutex<Log>,
}

impl Shared {
    fn log(&self) -> std::sync::MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Endpoint {
    pub async fn start(script: Script) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let base_url = format!("http://{}/v1", listener.local_addr()?);
        let shared = Arc::new(Shared { script, log: Mutex::default() });
        let app = Router::new()
            .route("/v1/models", get(|| async { Json(json!({ "data": [{ "id": MODEL }] })) }))
            .route("/v1/chat/completions", post(complete))
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let listener = listener.tap_io(|tcp| drop(tcp.set_nodelay(true)));
        Ok(Self { base_url, shared, server: tokio::spawn(axum::serve(listener, app).into_future()) })
    }

    pub fn watch_memory_of(&self, process: Option<u32>) {
        self.shared.log().agent = process;
    }

    pub fn stop(self) -> Log {
        self.server.abort();
        std::mem::take(&mut self.shared.log())
    }
}

async fn complete(State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    let turn = {
        let mut log = shared.log();
        log.asked.push(Instant::now());
        if log.asked.len() == 1 {
            log.first_request = body.clone();
        }
        if log.asked.len() == shared.script.replies.len() {
            log.peak_mib = log.agent.map_or(f64::NAN, crate::memory::peak_of_tree);
            log.last_request = body.clone();
        }
        log.asked.len() - 1
    };
    let Some(message) = shared.script.replies.get(turn) else {
        return (axum::http::StatusCode::BAD_REQUEST, "the script has ended").into_response();
    };
    if !shared.script.delay.is_zero() {
        tokio::time::sleep(shared.script.delay).await;
    }
    let response = completion(message, &body);
    shared.log().answered.push(Instant::now());
    response
}

fn completion(message: &Value, request: &[u8]) -> Response {
    let is_streamed = serde_json::from_slice::<Value>(request).is_ok_and(|request| request["stream"] == true);
    let (object, part) = if is_streamed { ("chat.completion.chunk", "delta") } else { ("chat.completion", "message") };
    let finish = if message["tool_calls"].is_null() { "stop" } else { "tool_calls" };
    let input = request.len() / BYTES_PER_TOKEN;
    let reply = json!({
        "id": "scripted", "object": object, "created": 0, "model": MODEL,
        "choices": [{ "index": 0, part: message, "finish_reason": finish }],
        "usage": { "prompt_tokens": input, "completion_tokens": 20, "total_tokens": input + 20 },
    });
    if is_streamed {
        ([(CONTENT_TYPE, "text/event-stream")], format!("data: {reply}\n\ndata: [DONE]\n\n")).into_response()
    } else {
        Json(reply).into_response()
    }
}
