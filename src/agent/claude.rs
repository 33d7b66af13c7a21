//! Claude Code.

use serde_json::{Value, json};

use super::{Agent, Launch, Step, Usage, gateway_url, in_layer, items, number, text};
use crate::arch::{CLAUDE_INTEGRITY, NPM_PLATFORM};
use crate::gateway::{ANTHROPIC, PLACEHOLDER_KEY, Provider};
use crate::image::npm::Package;

const VERSION: &str = "2.1.358";

pub struct Claude;

impl Agent for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn title(&self) -> &'static str {
        "Claude Code"
    }

    fn provider(&self) -> &'static Provider {
        &ANTHROPIC
    }

    fn package(&self) -> Package {
        let name = format!("@anthropic-ai/claude-code-{NPM_PLATFORM}");
        Package { name, version: VERSION.into(), integrity: CLAUDE_INTEGRITY }
    }

    fn launch(&self, model: Option<&str>, instructions: &str, resumes: bool) -> Launch {
        let mut argv = vec![
            in_layer("claude"),
            "--print".into(),
            "--dangerously-skip-permissions".into(),
            "--output-format=stream-json".into(),
            "--verbose".into(),
            "--disallowed-tools=WebFetch,WebSearch".into(),
            // A repository's own settings outrank the environment, and these outrank those.
            format!("--settings={}", json!({"env": {"ANTHROPIC_BASE_URL": gateway_url()}})),
            format!("--append-system-prompt={instructions}"),
        ];
        argv.extend(model.map(|model| format!("--model={model}")));
        argv.extend(resumes.then(|| "--continue".into()));
        let env = vec![
            ("ANTHROPIC_API_KEY", PLACEHOLDER_KEY.into()),
            ("ANTHROPIC_BASE_URL", gateway_url()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
        ];
        Launch { argv, env }
    }

    fn conversation_folder(&self) -> &'static str {
        ".claude/projects"
    }

    fn read(&self, line: &Value) -> Vec<Step> {
        match line["type"].as_str() {
            Some("assistant") => items(&line["message"]["content"]).filter_map(step_of_block).collect(),
            Some("system") if line["subtype"] == "api_retry" => {
                vec![Step::Stumbled(format!("the model's API failed ({}); retrying", text(&line["error"])))]
            }
            Some("result") => {
                let usage = &line["usage"];
                let used = Step::Used(Usage {
                    input_tokens: number(&usage["input_tokens"])
                        .saturating_add(number(&usage["cache_creation_input_tokens"])),
                    output_tokens: number(&usage["output_tokens"]),
                    cached_tokens: number(&usage["cache_read_input_tokens"]),
                });
                // Its subtype says "success" even after a failure.
                if line["is_error"] == false {
                    vec![used, Step::Finished]
                } else {
                    vec![used, Step::Failed(text(line.get("result").unwrap_or(&line["subtype"])))]
                }
            }
            _ => Vec::new(),
        }
    }
}

fn step_of_block(block: &Value) -> Option<Step> {
    match block["type"].as_str()? {
        "text" => Some(Step::Said(text(&block["text"]))),
        "tool_use" => {
            let verb = if block["name"] == "Bash" { "$".into() } else { text(&block["name"]).to_lowercase() };
            let fields =
                ["command", "file_path", "notebook_path", "pattern", "description", "skill", "query"];
            let object = fields.iter().find_map(|field| block["input"].get(field));
            Some(Step::Did(verb, object.map(text).unwrap_or_default()))
        }
        _ => None,
    }
}
