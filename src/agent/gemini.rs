//! Gemini CLI.

use serde_json::{Value, json};
use yolo_protocol::layout::{HOME, LENT};

use super::{Agent, Brief, Launch, Reader, Step, gateway_url, in_layer, text};
use crate::gateway::{GOOGLE, PLACEHOLDER_KEY};
use crate::image::npm::Package;

const VERSION: &str = "0.72.0";
const INTEGRITY: &str =
    "sha512-xPmxRGr5Aur4/Kru8qdLNYxpXgc68UcHeQiu4Kt96HqH+5SMU32ND66tZCtgTkYeCC2uKrGP6MzIepOk/yl5ww==";
/// Both of these tools are carried out by Google.
const NO_REMOTE_TOOLS: &str =
    "[[rule]]\ntoolName = [\"google_web_search\", \"web_fetch\"]\ndecision = \"deny\"\npriority = 999\n";

pub struct Gemini;

impl Agent for Gemini {
    fn name(&self) -> &str {
        "gemini"
    }

    fn title(&self) -> &str {
        "Gemini CLI"
    }

    fn providers(&self) -> Vec<&str> {
        vec![GOOGLE.name]
    }

    fn package(&self) -> Option<Package> {
        Some(Package { name: "@google/gemini-cli".into(), version: VERSION.into(), integrity: INTEGRITY })
    }

    fn launch(&self, brief: &Brief) -> Launch {
        // By its whole path, so that the Node of a project or an image does not take its place.
        let node = format!(r#"[ -e {LENT}/nodejs ] && exec {LENT}/nodejs "$@"; exec /usr/bin/node "$@""#);
        let mut argv = vec!["/bin/sh".into(), "-c".into(), node, "node".into(), in_layer("bundle/gemini.js")];
        argv.extend(["--yolo", "--skip-trust", "--output-format=stream-json"].map(String::from));
        argv.extend(brief.model.map(|model| format!("--model={model}")));
        argv.extend(brief.resumes.then(|| "--resume=latest".into()));
        let env = vec![
            ("GEMINI_API_KEY", PLACEHOLDER_KEY.into()),
            ("GOOGLE_GEMINI_BASE_URL", gateway_url()),
            ("GEMINI_CLI_NO_RELAUNCH", "true".into()),
        ];
        let settings = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
            "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
            "ui": {"showCompatibilityWarnings": false},
        });
        // The system's settings outrank a repository's.
        let mut files = vec![
            ("/etc/gemini-cli/settings.json".into(), settings.to_string()),
            (format!("{HOME}/.gemini/GEMINI.md"), brief.instructions.into()),
        ];
        let policy = (format!("{HOME}/.gemini/policies/yolo.toml"), NO_REMOTE_TOOLS.into());
        files.extend((!brief.has_provider_tools).then_some(policy));
        Launch { argv, env, files }
    }

    fn conversation_folder(&self) -> Option<&'static str> {
        Some(".gemini/tmp")
    }

    fn reader(&self) -> Option<Reader> {
        Some(|line| Vec::from_iter(read(line)))
    }
}

fn read(line: &Value) -> Option<Step> {
    Some(match line["type"].as_str()? {
        "message" if line["role"] == "assistant" => Step::SaidMore(text(&line["content"])),
        "tool_use" => {
            Step::tool(&line["tool_name"], line["tool_name"] == "run_shell_command", &line["parameters"])
        }
        "error" => Step::Stumbled(text(&line["message"])),
        "result" if line["status"] == "success" => Step::Finished,
        "result" => Step::Failed(text(&line["error"]["message"])),
        _ => return None,
    })
}
