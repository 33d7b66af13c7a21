//! A scripted model on loopback, in each provider's dialect. For each prompt, it has the agent
//! run one command, and then gives a final answer.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub struct Script {
    /// Any other key gets a 401 that repeats it.
    pub key: String,
    pub command: String,
    pub answer: String,
    /// Fail with a 400 instead of answering.
    pub fails: bool,
    /// Have the command run again and again.
    pub loops: bool,
    /// Words of a later prompt, and the command for it.
    pub follow_ups: Vec<(String, String)>,
}

pub struct Model {
    pub url: String,
    /// Each request's method, path and key, on one line, and its body.
    pub requests: Mutex<Vec<(String, String)>>,
    /// Ends the reply to a `hold`.
    pub release: Notify,
    script: Script,
}

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

#[tokio::main(flavor = "current_thread")]
async fn serve(listener: std::net::TcpListener, server: Arc<Model>) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((connection, _)) = listener.accept().await {
        let server = server.clone();
        let service = service_fn(move |request| server.clone().answer(request));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(connection), service),
        );
    }
}

impl Model {
    pub fn start(script: Script) -> Arc<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let model = Arc::new(Self { url, requests: Mutex::default(), release: Notify::new(), script });
        let server = model.clone();
        std::thread::spawn(|| serve(listener, server));
        model
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Reply> {
        let (head, body) = request.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        let keys = ["x-api-key", "x-goog-api-key", "authorization"]
            .into_iter()
            .filter_map(|name| head.headers.get(name)?.to_str().ok());
        let key = keys.collect::<Vec<_>>().join(" ");
        // That is how yolo tries a key.
        if body != "{}" {
            self.requests.lock().unwrap().push((format!("{} {} {key}", head.method, head.uri), body.clone()));
        }

        let prompted =
            self.script.follow_ups.iter().filter_map(|(words, command)| Some((body.rfind(words)?, command)));
        let (start, command) = prompted.max().unwrap_or((0, &self.script.command));
        let script = &Script { command: command.clone(), ..self.script.clone() };
        let outputs = ["\"tool_result\"", "_call_output\"", "\"tool_call_id\"", "\"functionResponse\""];
        let has_run = !script.loops && outputs.iter().any(|output| body[start..].contains(output));
        let number = self.requests.lock().unwrap().len();
        let order = serde_json::from_str::<Value>(&body).unwrap_or_default()["do"].take();
        Ok(match order.as_str().unwrap_or(&body) {
            _ if key.trim_start_matches("Bearer ") != script.key => {
                error(401, &format!("{key} is not a key"))
            }
            // With `{"do": ...}`, a command in the guest can try the gateway.
            "echo" => error(400, &format!("you sent {key}")),
            "redirect" => Response::builder()
                .status(307)
                .header("location", "/v1/files")
                .body(Default::default())
                .unwrap(),
            "hold" => {
                let released = async move {
                    self.release.notified().await;
                    "second\n".into()
                };
                reply(
                    200,
                    "text/event-stream",
                    stream::iter(["first\n".into()]).chain(stream::once(released)),
                )
            }
            "release" => {
                self.release.notify_one();
                error(400, "released")
            }
            "{}" => error(400, "the request is empty"),
            _ if has_run && script.fails => error(400, "the script says no"),
            _ if head.uri.path().ends_with("/responses") => events(openai(script, has_run, number)),
            _ if head.uri.path().ends_with("/completions") => events(chat(script, has_run, number)),
            _ if head.uri.path().ends_with("GenerateContent") => events(google(script, has_run)),
            _ => events(anthropic(script, has_run, number)),
        })
    }
}

fn anthropic(script: &Script, has_run: bool, number: usize) -> Vec<Value> {
    let (block, delta, stop) = if has_run {
        (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": script.answer}),
            "end_turn",
        )
    } else {
        let input = json!({"command": script.command, "timeout": 600_000}).to_string();
        let call = json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": "Bash", "input": {}});
        (call, json!({"type": "input_json_delta", "partial_json": input}), "tool_use")
    };
    let usage = json!({"input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": 10});
    let message = json!({"id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}}),
        json!({"type": "message_stop"}),
    ]
}

fn openai(script: &Script, has_run: bool, number: usize) -> Vec<Value> {
    let item = if has_run {
        json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "content": [{"type": "output_text", "text": script.answer}]})
    } else {
        // Codex's one tool runs JavaScript. Both it and a command report back early unless made to wait.
        let code = format!(
            "// @exec: {{\"yield_time_ms\": 600000}}\n\
             let result = await tools.exec_command({}); text(result.output);\n\
             while (result.session_id) {{\n\
               result = await tools.write_stdin({{session_id: result.session_id, chars: ''}}); text(result.output);\n\
             }}",
            json!({"cmd": script.command})
        );
        json!({"type": "custom_tool_call", "id": format!("call_{number}"), "call_id": format!("call_{number}"), "name": "exec", "input": code})
    };
    let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 10}, "output_tokens": 20, "total_tokens": 120});
    vec![
        json!({"type": "response.created", "response": {"id": "resp_1"}}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": "resp_1", "usage": usage}}),
    ]
}

fn chat(script: &Script, has_run: bool, number: usize) -> Vec<Value> {
    let arguments = json!({"command": script.command, "description": "Work", "timeout": 600_000}).to_string();
    let call = json!({"index": 0, "id": format!("call_{number}"), "type": "function", "function": {"name": "bash", "arguments": arguments}});
    let (delta, stop) = if has_run {
        (json!({"content": script.answer}), "stop")
    } else {
        (json!({"tool_calls": [call]}), "tool_calls")
    };
    let usage = json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 10}, "completion_tokens": 20});
    vec![
        json!({"choices": [{"index": 0, "delta": delta}]}),
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": stop}], "usage": usage}),
    ]
}

fn google(script: &Script, has_run: bool) -> Vec<Value> {
    let event = |part: Value| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    let mut events = if has_run {
        script.answer.split_inclusive(' ').map(|word| event(json!({"text": word}))).collect()
    } else {
        vec![event(
            json!({"functionCall": {"name": "run_shell_command", "args": {"command": script.command}}}),
        )]
    };
    let last = events.last_mut().unwrap();
    last["candidates"][0]["finishReason"] = "STOP".into();
    last["usageMetadata"] =
        json!({"promptTokenCount": 100, "cachedContentTokenCount": 10, "candidatesTokenCount": 20});
    events
}

fn events(events: Vec<Value>) -> Reply {
    let events = events.into_iter().map(|event| {
        let kind = event["type"].as_str().map(|kind| format!("event: {kind}\n")).unwrap_or_default();
        format!("{kind}data: {event}\n\n")
    });
    reply(200, "text/event-stream", stream::iter(events))
}

fn error(status: u16, message: &str) -> Reply {
    let body = json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}});
    reply(status, "application/json", stream::iter([body.to_string()]))
}

fn reply(status: u16, kind: &str, chunks: impl futures::Stream<Item = String> + Send + 'static) -> Reply {
    let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk.into()))));
    Response::builder().status(status).header("content-type", kind).body(body.boxed_unsync()).unwrap()
}
