//! `cli` calls `run`, `run` calls the rest, and nothing calls back up.

mod agent;
mod arch;
mod cli;
mod config;
mod error;
mod event;
mod forge;
mod gateway;
mod host;
mod http;
mod image;
mod process;
mod project;
mod registry;
mod repo;
mod run;
mod text;
mod vm;

fn main() -> std::process::ExitCode {
    cli::main()
}
