//! The `dandelion` command: a worker, its client, and the tools that build apps for it.
//!
//! Each subcommand is a module of `commands`. They share the rest: `app` reads and checks what the
//! user wrote, `binaries` builds it, `engines` sets up a dispatcher, `client` talks to a worker,
//! `sets` carries inputs and outputs, and `terminal` prints.
//!
//! The worker itself is `commands::serve`, which builds a dispatcher and hands it to the HTTP server
//! of `dandelion_server`. The documentation of that crate follows a request from there.

#![forbid(unsafe_code)]

mod app;
mod binaries;
mod client;
mod cluster;
mod commands;
mod credentials;
mod engines;
mod failure;
mod files;
mod flag_defaults;
mod progress;
mod resource_limits;
mod runtime;
mod sets;
mod telemetry;
mod tenants;
mod terminal;
mod testing;
mod toml_file;
mod values;

use std::env;
use std::process::ExitCode;

use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser};

use self::commands::{
    backup, build, cc, check, completions, delete, demo, deploy, doctor, graph, invoke, list, logs,
    new, objects, replay, run, runs, salvage, serve, state, test, usage, versions,
};
use self::failure::{Failure, Result};

/// Runs compositions of pure, untrusted functions, each call in fresh, isolated memory.
#[derive(Parser)]
#[command(name = "dandelion", version, after_help = "To see it work, try `dandelion demo`.")]
enum Cli {
    /// Count events in the logs of a few local servers, end to end
    Demo(demo::Args),
    /// Run an app or a function once, with no server and no state
    Run(Box<run::Args>),
    /// Start a worker
    Serve(Box<serve::Args>),
    /// Build an app and register it with a worker
    Deploy(deploy::Args),
    /// Run a function or composition on a worker
    Invoke(invoke::Args),
    /// List, await, cancel and export a worker's durable runs
    Runs(runs::Args),
    /// Show what a worker's functions have printed
    Logs(logs::Args),
    /// List the deployments of an app that a worker keeps
    History(versions::List),
    /// Deploy an earlier version of an app again
    Rollback(versions::Rollback),
    /// Repeat a durable or recorded run here, with no I/O, and show each step
    Replay(replay::Args),
    /// Show what a worker has
    List(list::Args),
    /// Remove an app, a function or a composition from a worker
    Delete(delete::Args),
    /// Store, fetch and tidy the objects on a worker
    Objects(objects::Args),
    /// Append to, read and trim a worker's log books
    Books(state::Args<state::Books>),
    /// Get, set and increment a worker's JSON objects
    Json(state::Args<state::Json>),
    /// Push to, pop from and acknowledge a worker's queues
    Queues(state::Args<state::Queues>),
    /// Show what your tenant has used of a worker, and its quotas
    Usage(usage::Args),
    /// Show the workers of a cluster and their load, or move data into one
    Cluster(commands::cluster::Args),
    /// Make a stopped worker's damaged state usable again, and say what was lost
    Salvage(salvage::Args),
    /// Check all that a worker stores
    Verify(backup::Verify),
    /// Copy all that a worker stores to a file, while it runs
    Backup(backup::Backup),
    /// Make a data folder of such a file
    Restore(backup::Restore),
    /// Write a small app to start from
    New(new::Args),
    /// Build the functions of an app that have changed
    Build(build::Args),
    /// Find the mistakes in an app's manifest and compositions
    Check(check::Args),
    /// Draw a composition, in Mermaid or DOT
    Graph(graph::Args),
    /// Run an app's test cases, with mocks in place of the network
    Test(test::Args),
    /// Run the C or C++ compiler, set up to build a function
    Cc(cc::Args),
    /// Show what works on this machine, and why the rest does not
    Doctor(doctor::Args),
    /// Print the script that completes these commands in a shell
    Completions(completions::Args),
}

fn main() -> ExitCode {
    dandelion_compute_drivers::host::survive_file_size_limit();
    parse().and_then(execute).unwrap_or_else(|failure| {
        terminal::report(&failure);
        failure.exit_code()
    })
}

const JSON: &str = "json";
/// These commands print a log, a compiler's output and a script, so `--json` would mean nothing.
const WITHOUT_JSON: [&str; 3] = ["serve", "cc", "completions"];

/// The commands, with `--json` on each that has no flag of its own by that name.
fn command() -> Command {
    let json = Arg::new(JSON).long(JSON).action(ArgAction::SetTrue).global(true);
    let json = json.help("Print JSON, also for an error").help_heading(None);
    Cli::command().mut_subcommands(|command| {
        let has_own = command.get_arguments().any(|arg| arg.get_id() == JSON);
        if has_own || WITHOUT_JSON.contains(&command.get_name()) {
            command
        } else {
            command.arg(&json)
        }
    })
}

fn parse() -> Result<Cli> {
    let mut matches = command().try_get_matches().unwrap_or_else(|error| refuse(&error));
    if let Some((name @ "serve", given)) = matches.subcommand() {
        let serve = command().find_subcommand(name).cloned().unwrap_or_default();
        let serve = flag_defaults::with_defaults(serve, given)?;
        matches = command().mut_subcommand(name, |_| serve).get_matches();
    }
    if has_json(&matches) {
        terminal::choose_json();
    }
    Cli::from_arg_matches(&matches).map_err(Failure::invalid)
}

fn has_json(matches: &ArgMatches) -> bool {
    matches!(matches.try_get_one(JSON), Ok(Some(true)))
        || matches.subcommand().is_some_and(|(_, inner)| has_json(inner))
}

/// Exits with the help text, or with what is wrong with the command line.
fn refuse(error: &clap::Error) -> ! {
    let mut flags = env::args_os().take_while(|word| word != "--");
    if error.use_stderr() && flags.any(|word| word == "--json") {
        terminal::choose_json();
        terminal::report_json(&Failure::invalid(error));
    }
    error.exit()
}

fn execute(cli: Cli) -> Result<ExitCode> {
    match cli {
        Cli::Cc(args) => return args.execute(),
        Cli::Demo(args) => args.execute(),
        Cli::Run(args) => args.execute(),
        Cli::Serve(args) => args.execute(),
        Cli::Deploy(args) => args.execute(),
        Cli::Invoke(args) => args.execute(),
        Cli::Runs(args) => args.execute(),
        Cli::Logs(args) => args.execute(),
        Cli::History(args) => args.execute(),
        Cli::Rollback(args) => args.execute(),
        Cli::Replay(args) => args.execute(),
        Cli::Books(args) => args.execute(),
        Cli::Json(args) => args.execute(),
        Cli::Queues(args) => args.execute(),
        Cli::List(args) => args.execute(),
        Cli::Delete(args) => args.execute(),
        Cli::Objects(args) => args.execute(),
        Cli::Usage(args) => args.execute(),
        Cli::Cluster(args) => args.execute(),
        Cli::Salvage(args) => args.execute(),
        Cli::Verify(args) => args.execute(),
        Cli::Backup(args) => args.execute(),
        Cli::Restore(args) => args.execute(),
        Cli::New(args) => args.execute(),
        Cli::Build(args) => args.execute(),
        Cli::Check(args) => args.execute(),
        Cli::Graph(args) => args.execute(),
        Cli::Test(args) => args.execute(),
        Cli::Doctor(args) => args.execute(),
        Cli::Completions(args) => args.execute(command()),
    }
    .map(|()| ExitCode::SUCCESS)
}
