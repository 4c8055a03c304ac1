//! Signs commits and tags with the user's key.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use taint_services::Denial;
use taint_services::project::Signing;
use taint_system::file::expand_home;
use taint_system::text::plain;
use tokio::io::AsyncWriteExt;

use crate::Broker;
use crate::messages::{self, Request, Response};

const LARGEST_OBJECT: usize = 1 << 20;

impl Broker {
    pub(crate) async fn sign(&self, signing: &Signing, request: &mut Request) -> Result<Response> {
        let _turn = self.signer.lock().await;
        let (object, settings) = (request.body(LARGEST_OBJECT).await?, &self.upstream.settings);
        ensure!(
            object.starts_with(b"tree ") || object.starts_with(b"object "),
            Denial::new("sign anything but a commit or a tag")
        );
        // For a key that git's settings spell out. It is a public one, whose other half ssh-agent has.
        let mut spelt_out = File::from(memfd_create("key", MemfdFlags::empty())?);
        let mut command = match signing.format.as_str() {
            "ssh" => {
                let key = if signing.key.starts_with("key::") || signing.key.starts_with("ssh-") {
                    writeln!(spelt_out, "{}", signing.key.trim_start_matches("key::"))?;
                    format!("/proc/self/fd/{}", spelt_out.as_raw_fd()).into()
                } else {
                    expand_home(&signing.key, &settings.workspace, &settings.home)
                };
                let mut command = settings.command("ssh-keygen");
                command.args(["-Y", "sign", "-n", "git", "-f"]).arg(key);
                command
            }
            format => {
                let mut command = settings.command(if format == "x509" { "gpgsm" } else { "gpg" });
                command.args(["-bsau", &signing.key]);
                command
            }
        };
        command.stdin(Stdio::piped());
        let mut process = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .spawn()
            .context("cannot run the signing program")?;
        // If it has stopped reading, its own words say why.
        let _ = process.stdin.take().context("the signing program has no input")?.write_all(&object).await;
        let output = process.wait_with_output().await?;
        ensure!(
            output.status.success(),
            "cannot sign: {}",
            plain(String::from_utf8_lossy(&output.stderr).trim())
        );
        Ok(messages::plain(200, output.stdout))
    }
}
