use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

use crate::support::*;

#[test]
fn a_call_is_a_span_under_the_callers_traceparent() {
    let (sender, bodies) = std::sync::mpsc::channel();
    let receive = axum::routing::post(async move |body: axum::body::Bytes| sender.send(body).unwrap());
    let (_runtime, url) = mock(axum::Router::new().route("/v1/traces", receive));
    let mut s = Server::start(Site::new(), |command| {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_EXPORTER_OTLP_HEADERS", "key=secret")
    });
    let meta = json!({ "traceparent": format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)) });
    s.ask("tools/call", json!({ "name": "read_file", "arguments": { "path": "missing" }, "_meta": meta }));
    assert!(!s.shell("env").contains("key=secret"));
    assert!(s.process.terminate().success());

    let exports = bodies.try_iter().map(|body| ExportTraceServiceRequest::decode(body).unwrap());
    let scopes = exports.flat_map(|export| export.resource_spans).flat_map(|resource| resource.scope_spans);
    let spans: Vec<_> = scopes.flat_map(|scope| scope.spans).collect();
    let summary: Vec<_> = spans.iter().map(|span| (&*span.name, span.status.as_ref().unwrap().code)).collect();
    assert_eq!(summary, [("tools/call read_file", 2), ("tools/call run_shell", 0)]);
    assert_eq!((&spans[0].trace_id[..], &spans[0].parent_span_id[..]), (&[0xab; 16][..], &[0xcd; 8][..]));
    assert!(spans[1].parent_span_id.is_empty());
}
