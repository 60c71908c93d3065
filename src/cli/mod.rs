//! The command line.

mod apps;
mod demo;
mod doctor;
mod explain;
mod get;
mod hosting;
mod output;
mod process;
mod request;
mod run;
mod shutdown;
mod wiring;

use std::{io::IsTerminal, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use self::{output::print, process::Role, request::RequestArgs};
use crate::config::{Config, settings};

/// Takes slow calls to outside web services off a web app's threads.
#[derive(Parser)]
#[command(name = "sidefetch", version, after_help = "To see it work, with nothing else installed: sidefetch demo")]
enum Command {
    /// Take requests from the queue, fetch, store the answers, and hint browsers
    Worker,
    /// Serve browsers' sockets and long polls, and the HTTP API
    Gateway,
    /// Run a worker and a gateway in one process; with no servers set, on a queue and store of its own
    Serve,
    /// Serve a page that shows the whole cycle against a slow sample service
    Demo,
    /// Ask a running deployment for a URL, wait, and print the body
    Get(RequestArgs),
    /// Say where a request stands: its key, record and age, and who is fetching it
    Explain(RequestArgs),
    /// Try every configured service, and name the setting to change
    Doctor,
    /// Look after hosted apps, their owners and their usage
    #[command(subcommand)]
    Apps(apps::Action),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let mut parser = Command::command().args(settings::flags());
    let matches = parser.get_matches_mut();
    let outcome = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut parser, "sidefetch", &mut script);
            print(&script)
        }
        command => Config::parse(&settings::Given(&matches)).and_then(|config| execute(command, config)),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("sidefetch: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn execute(command: Command, config: Config) -> Result<()> {
    // One thread, since waking another costs more than most of our tasks do. More processes use more cores.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(16).build()?;
    if matches!(command, Command::Worker | Command::Gateway | Command::Serve | Command::Demo) {
        start_logging(&config);
    }
    let outcome = runtime.block_on(async {
        match command {
            Command::Worker => run::run(&config, Role::Worker).await,
            Command::Gateway => run::run(&config, Role::Gateway).await,
            Command::Serve => run::run(&config, Role::Serve).await,
            Command::Demo => demo::run(config).await,
            Command::Get(request) => get::run(&config, &request).await,
            Command::Explain(request) => explain::run(&config, &request).await,
            Command::Doctor => doctor::run(&config).await,
            Command::Apps(action) => apps::run(&config, action).await,
            Command::Completions { .. } => Ok(()),
        }
    });
    // The lookup of a server's name must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Only our own lines: libraries log URLs and frames whole.
fn start_logging(config: &Config) {
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if config.log_as_json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("sidefetch", config.log)).init();
}
