//! Codex.

use serde_json::Value;

use super::{Agent, Launch, Step, Usage, gateway_url, in_layer, items, number, text};
use crate::arch::{CODEX_INTEGRITY, MUSL_TARGET, NPM_PLATFORM};
use crate::gateway::{OPENAI, PLACEHOLDER_KEY, Provider};
use crate::image::npm::Package;

const VERSION: &str = "0.177.4";

/// These leave only the calls to the model.
const QUIET: [&str; 6] = [
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "features.plugins=false",
    "features.apps=false",
    "features.api_key_model_discovery=false",
    "web_search=\"disabled\"",
];

pub struct Codex;

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn title(&self) -> &'static str {
        "Codex"
    }

    fn provider(&self) -> &'static Provider {
        &OPENAI
    }

    fn package(&self) -> Package {
        Package {
            name: "@openai/codex".into(),
            version: format!("{VERSION}-{NPM_PLATFORM}"),
            integrity: CODEX_INTEGRITY,
        }
    }

    fn launch(&self, model: Option<&str>, instructions: &str, resumes: bool) -> Launch {
        // Its built-in provider takes no base URL.
        let provider = format!(
            r#"{{name="yolo",base_url="{}",env_key="OPENAI_API_KEY",wire_api="responses"}}"#,
            gateway_url()
        );
        let settings = [
            "model_provider=\"yolo\"".into(),
            format!("model_providers.yolo={provider}"),
            format!("developer_instructions={}", toml::Value::from(instructions)),
        ];
        let mut argv = vec![in_layer(&format!("vendor/{MUSL_TARGET}/bin/codex"))];
        argv.extend(["exec", "--json", "--dangerously-bypass-approvals-and-sandbox"].map(String::from));
        argv.extend(
            settings.into_iter().chain(QUIET.map(String::from)).map(|setting| format!("--config={setting}")),
        );
        argv.extend(model.map(|model| format!("--model={model}")));
        if resumes {
            argv.extend(["resume", "--last", "--all"].map(String::from));
        }
        argv.push("-".into());
        Launch { argv, env: vec![("OPENAI_API_KEY", PLACEHOLDER_KEY.into())] }
    }

    fn conversation_folder(&self) -> &'static str {
        ".codex/sessions"
    }

    /// It reports the whole conversation's.
    fn used_since(&self, reported: Usage, before: Usage) -> Usage {
        reported.combine(before, u64::saturating_sub)
    }

    fn read(&self, line: &Value) -> Vec<Step> {
        let item = &line["item"];
        match (line["type"].as_str(), item["type"].as_str()) {
            (Some("item.started"), Some("command_execution")) => {
                vec![Step::Did("$".into(), without_shell(text(&item["command"])))]
            }
            (Some("item.completed"), Some("file_change")) => items(&item["changes"])
                .map(|change| Step::Did(text(&change["kind"]), text(&change["path"])))
                .collect(),
            (Some("item.completed"), Some("agent_message")) => vec![Step::Said(text(&item["text"]))],
            (Some("item.completed"), Some("error")) => vec![Step::Stumbled(text(&item["message"]))],
            (Some("error"), _) => vec![Step::Stumbled(text(&line["message"]))],
            (Some("turn.failed"), _) => vec![Step::Failed(text(&line["error"]["message"]))],
            (Some("turn.completed"), _) => {
                let usage = &line["usage"];
                let used = Usage {
                    input_tokens: number(&usage["input_tokens"]),
                    output_tokens: number(&usage["output_tokens"]),
                    cached_tokens: number(&usage["cached_input_tokens"]),
                };
                vec![Step::Used(used), Step::Finished]
            }
            _ => Vec::new(),
        }
    }
}

/// Codex reports each command as `bash -lc 'COMMAND'`.
fn without_shell(command: String) -> String {
    match shlex::split(&command).as_deref() {
        Some([_shell, flag, script]) if flag == "-lc" || flag == "-c" => script.clone(),
        _ => command,
    }
}
