//! Runs a program with the tests' scripted model as its OpenAI and Anthropic provider.
//!
//! usage: scripted_model COMMAND ANSWER PROGRAM [ARGUMENT...]

#[path = "../tests/cli/support/model.rs"]
mod model;

use std::process::{Command, ExitCode};

const KEY: &str = "made-up-key-for-the-scripted-model";

fn main() -> anyhow::Result<ExitCode> {
    let arguments = std::env::args().skip(1).collect::<Vec<_>>();
    let [command, answer, program, arguments @ ..] = &arguments[..] else {
        anyhow::bail!("usage: scripted_model COMMAND ANSWER PROGRAM [ARGUMENT...]");
    };
    let script = model::Script {
        key: KEY.into(),
        command: command.into(),
        answer: answer.into(),
        ..Default::default()
    };
    let model = model::Model::start(script);
    let status = Command::new(program)
        .args(arguments)
        .envs([("ANTHROPIC_API_KEY", KEY), ("ANTHROPIC_BASE_URL", &model.url)])
        .envs([("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &format!("{}/v1", model.url))])
        .status()?;
    eprintln!("(the scripted model answered {} requests)", model.requests.lock().unwrap().len());
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
