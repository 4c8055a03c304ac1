//! The binary as git's signing program in a restricted session. The broker has the key.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use taint_system::launch::execute;
use taint_wire::broker::{FRONT_ADDRESS, SIGNING_HOST};

/// Takes the arguments that git gives to `ssh-keygen` or to `gpg`.
pub fn run() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let signed = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["-Y", "sign", .., file] => sign_file(file),
        ["--status-fd=2", "-bsau", _] => sign_input(),
        // Checking a signature takes no secret key.
        ["-Y", ..] => return execute(Command::new("ssh-keygen").args(&arguments)).into(),
        _ => return execute(Command::new("gpg").args(&arguments)).into(),
    };
    signed.inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn sign_file(file: &str) -> Result<()> {
    Ok(std::fs::write(format!("{file}.sig"), signature(&std::fs::read(file)?)?)?)
}

fn sign_input() -> Result<()> {
    let mut object = Vec::new();
    io::stdin().read_to_end(&mut object)?;
    print!("{}", signature(&object)?);
    // git looks for this line.
    eprintln!("\n[GNUPG:] SIG_CREATED ");
    Ok(())
}

fn signature(object: &[u8]) -> Result<String> {
    let mut broker =
        TcpStream::connect((FRONT_ADDRESS, 80)).context("taint-agent: cannot reach the gateway")?;
    let head = format!("POST / HTTP/1.0\r\nHost: {SIGNING_HOST}\r\nContent-Length: {}\r\n\r\n", object.len());
    broker.write_all(&[head.as_bytes(), object].concat())?;
    let answer = io::read_to_string(broker)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("taint-agent: the gateway gave no signature")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{}", body.trim());
    Ok(body.into())
}
