//! opencode, which speaks every provider's API.

use serde_json::{Value, json};

use super::{Agent, Brief, Launch, Reader, Step, gateway_url, in_layer, text};
use crate::arch::{NPM_PLATFORM, OPENCODE_INTEGRITY};
use crate::gateway::{ANTHROPIC, APIS, Credential, GOOGLE, PLACEHOLDER_KEY};
use crate::image::npm::Package;

const VERSION: &str = "1.19.5";
const INSTRUCTIONS: &str = "/etc/yolo/instructions.md";
/// These leave only the calls to the model.
const QUIET: [&str; 4] = [
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_MODELS_FETCH",
];

pub struct Opencode;

impl Agent for Opencode {
    fn name(&self) -> &str {
        "opencode"
    }

    fn title(&self) -> &str {
        "opencode"
    }

    fn providers(&self) -> Vec<&str> {
        APIS.map(|api| api.name).into()
    }

    fn can_pick_model(&self, credential: &Credential) -> bool {
        credential.is_key()
    }

    fn package(&self) -> Option<Package> {
        Some(Package {
            name: format!("opencode-{NPM_PLATFORM}"),
            version: VERSION.into(),
            integrity: OPENCODE_INTEGRITY,
        })
    }

    fn launch(&self, brief: &Brief) -> Launch {
        // Its own names for the providers bring what it knows of their models.
        let (provider, library, path, usual_model) = match brief.credential.api {
            api if *api == ANTHROPIC => ("anthropic", "anthropic", "/v1", "claude-sonnet-5-5"),
            api if *api == GOOGLE => ("google", "google", "/v1beta", "gemini-pro-latest"),
            _ if brief.credential.is_at_maker() => ("openai", "openai", "", "gpt-6.1-sol"),
            // Other servers all have chat completions, and few have responses.
            _ => ("yolo", "openai-compatible", "", "gpt-6.1-sol"),
        };
        // Without a model, it would send the work to its makers' own.
        let model = brief.model.unwrap_or(usual_model);
        let options = json!({"baseURL": gateway_url() + path, "apiKey": PLACEHOLDER_KEY, "timeout": false});
        let settings = json!({
            "provider": {provider: {"npm": format!("@ai-sdk/{library}"), "options": options, "models": {model: {}}}},
            "enabled_providers": [provider],
            "instructions": [INSTRUCTIONS],
            "share": "disabled",
            // It would copy the whole workspace at each step.
            "snapshot": false,
        });
        let mut argv = vec![in_layer("bin/opencode")];
        argv.extend(["run", "--pure", "--auto", "--title=yolo", "--format=json"].map(String::from));
        argv.push(format!("--model={provider}/{model}"));
        argv.extend(brief.resumes.then(|| "--continue".into()));
        let mut env = Vec::from(QUIET.map(|variable| (variable, "1".into())));
        env.push(("OPENCODE_CONFIG_CONTENT", settings.to_string()));
        Launch { argv, env, files: vec![(INSTRUCTIONS.into(), brief.instructions.into())] }
    }

    fn conversation_folder(&self) -> Option<&'static str> {
        Some(".local/share/opencode")
    }

    fn reader(&self) -> Option<Reader> {
        Some(|line| Vec::from_iter(read(line)))
    }
}

fn read(line: &Value) -> Option<Step> {
    let (part, error) = (&line["part"], &line["error"]);
    Some(match line["type"].as_str()? {
        "text" => Step::Said(text(&part["text"])),
        "tool_use" => Step::tool(&part["tool"], part["tool"] == "bash", &part["state"]["input"]),
        "step_finish" if part["reason"] != "tool-calls" => Step::Finished,
        "error" => Step::Failed(text(error["data"].get("message").unwrap_or(&error["name"]))),
        _ => return None,
    })
}
