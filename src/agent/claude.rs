//! Claude Code.

use serde_json::{Value, json};

use super::{Agent, Brief, Launch, Reader, Step, gateway_url, in_layer, items, text};
use crate::arch::{CLAUDE_INTEGRITY, NPM_PLATFORM};
use crate::gateway::{ANTHROPIC, PLACEHOLDER_KEY};
use crate::image::npm::Package;

const VERSION: &str = "2.1.358";
/// Longer than the gateway holds a request while the user logs in again.
const REQUEST_PATIENCE_MILLISECONDS: u32 = 70 * 60 * 1000;

pub struct Claude;

impl Agent for Claude {
    fn name(&self) -> &str {
        "claude"
    }

    fn title(&self) -> &str {
        "Claude Code"
    }

    fn providers(&self) -> Vec<&str> {
        vec![ANTHROPIC.name]
    }

    fn may_log_in(&self) -> bool {
        true
    }

    fn package(&self) -> Option<Package> {
        let name = format!("@anthropic-ai/claude-code-{NPM_PLATFORM}");
        Some(Package { name, version: VERSION.into(), integrity: CLAUDE_INTEGRITY })
    }

    fn launch(&self, brief: &Brief) -> Launch {
        // A repository's own settings outrank the environment, and these outrank those. WebFetch runs in
        // the guest, and would first ask Anthropic about each host.
        let settings = json!({"env": {"ANTHROPIC_BASE_URL": gateway_url()}, "skipWebFetchPreflight": true});
        let mut argv = vec![
            in_layer("claude"),
            "--print".into(),
            "--dangerously-skip-permissions".into(),
            "--output-format=stream-json".into(),
            "--verbose".into(),
            format!("--settings={settings}"),
            format!("--append-system-prompt={}", brief.instructions),
        ];
        argv.extend((!brief.has_provider_tools).then(|| "--disallowed-tools=WebSearch".into()));
        argv.extend(brief.model.map(|model| format!("--model={model}")));
        argv.extend(brief.resumes.then(|| "--continue".into()));
        // It shapes its requests by the kind of credential that it holds.
        let variable =
            if brief.credential.is_subscription() { "CLAUDE_CODE_OAUTH_TOKEN" } else { "ANTHROPIC_API_KEY" };
        let env = vec![
            (variable, PLACEHOLDER_KEY.into()),
            ("ANTHROPIC_BASE_URL", gateway_url()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
            ("API_TIMEOUT_MS", REQUEST_PATIENCE_MILLISECONDS.to_string()),
        ];
        Launch { argv, env, ..Launch::default() }
    }

    fn conversation_folder(&self) -> Option<&'static str> {
        Some(".claude/projects")
    }

    fn reader(&self) -> Option<Reader> {
        Some(read)
    }
}

fn read(line: &Value) -> Vec<Step> {
    match line["type"].as_str() {
        Some("assistant") => items(&line["message"]["content"]).filter_map(step_of_block).collect(),
        Some("system") if line["subtype"] == "api_retry" => {
            vec![Step::Stumbled(format!("the model's API failed ({}); retrying", text(&line["error"])))]
        }
        // Its subtype says "success" even after a failure.
        Some("result") if line["is_error"] == false => vec![Step::Finished],
        Some("result") => vec![Step::Failed(text(line.get("result").unwrap_or(&line["subtype"])))],
        _ => Vec::new(),
    }
}

fn step_of_block(block: &Value) -> Option<Step> {
    match block["type"].as_str()? {
        "text" => Some(Step::Said(text(&block["text"]))),
        "tool_use" => Some(Step::tool(&block["name"], block["name"] == "Bash", &block["input"])),
        _ => None,
    }
}
