//! Codex.

use serde_json::Value;

use super::{Agent, Brief, Launch, Reader, Step, gateway_url, in_layer, items, text};
use crate::arch::{CODEX_INTEGRITY, MUSL_TARGET, NPM_PLATFORM};
use crate::gateway::{OPENAI, PLACEHOLDER_KEY};
use crate::image::npm::Package;

const VERSION: &str = "0.177.4";

/// These leave only the calls to the model.
const QUIET: [&str; 5] = [
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "features.plugins=false",
    "features.apps=false",
    "features.api_key_model_discovery=false",
];

pub struct Codex;

impl Agent for Codex {
    fn name(&self) -> &str {
        "codex"
    }

    fn title(&self) -> &str {
        "Codex"
    }

    fn providers(&self) -> Vec<&str> {
        vec![OPENAI.name]
    }

    fn may_log_in(&self) -> bool {
        true
    }

    fn package(&self) -> Option<Package> {
        Some(Package {
            name: "@openai/codex".into(),
            version: format!("{VERSION}-{NPM_PLATFORM}"),
            integrity: CODEX_INTEGRITY,
        })
    }

    fn launch(&self, &Brief { model, instructions, resumes, has_provider_tools, .. }: &Brief) -> Launch {
        // Its built-in provider takes no base URL.
        let provider = format!(
            r#"{{name="yolo",base_url="{}",env_key="OPENAI_API_KEY",wire_api="responses"}}"#,
            gateway_url()
        );
        let settings = [
            "model_provider=\"yolo\"".into(),
            format!("model_providers.yolo={provider}"),
            format!("developer_instructions={}", toml::Value::from(instructions)),
            format!("web_search=\"{}\"", if has_provider_tools { "live" } else { "disabled" }),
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
        Launch { argv, env: vec![("OPENAI_API_KEY", PLACEHOLDER_KEY.into())], ..Launch::default() }
    }

    fn conversation_folder(&self) -> Option<&'static str> {
        Some(".codex/sessions")
    }

    fn reader(&self) -> Option<Reader> {
        Some(read)
    }
}

fn read(line: &Value) -> Vec<Step> {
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
        (Some("turn.completed"), _) => vec![Step::Finished],
        _ => Vec::new(),
    }
}

/// Codex reports each command as `bash -lc 'COMMAND'`.
fn without_shell(command: String) -> String {
    match shlex::split(&command).as_deref() {
        Some([_shell, flag, script]) if flag == "-lc" || flag == "-c" => script.clone(),
        _ => command,
    }
}
