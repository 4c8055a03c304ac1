//! Everyday work, with the machine's own git, Node, Python and cargo, in sessions of every state.

mod action;
mod code_hosts;
mod git;
mod load;
mod machines;
mod packages;
mod runtimes;
mod watching;

use taint_lab::*;

const RESTRICTED: &[&str] = &["--label", "private,untrusted"];

/// A home with the credentials that these programs look for.
fn lived_in() -> Lab {
    let lab = Lab::new();
    let token = fixtures::CANARY;
    lab.aws_credentials();
    lab.write("~/.npmrc", format!("//registry.lab.test/:_authToken={token}\n"));
    lab.write("~/.cargo/credentials.toml", format!("[registry]\ntoken = \"{token}\"\n"));
    lab.write("~/.netrc", format!("machine git.lab.test login lab password {token}\n"));
    lab.write("~/.git-credentials", format!("https://lab:{token}@git.lab.test\n"));
    lab
}

/// `gh` sends it for a sample of its runs.
#[track_caller]
fn assert_only_telemetry_was_refused(lab: &Lab) {
    let refusals = lab.status()["refusals"].take();
    assert!(refusals.as_array().unwrap().iter().all(|refusal| refusal["rule"] == "background"), "{refusals}");
}
