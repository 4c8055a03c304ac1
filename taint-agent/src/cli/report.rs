//! What `run` leaves behind: a few lines on standard error, a report file, and GitHub's job summary.

use std::fmt::Display;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use taint_session::notice::holdings;
use taint_system::text::{self, list, plain, shell_word};
use taint_wire::session::{Report, Tally};

/// The exit status for `--fail-on-refusal`, where the command itself succeeded.
const REFUSED: u8 = 3;
const MOST_SHOWN: usize = 10;

#[derive(clap::Args)]
#[group(id = "reporting")]
pub struct Options {
    /// Write the labels, their sources and the refusals here: Markdown for *.md, otherwise JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Exit with status 3 if the command succeeded but something was refused
    #[arg(long)]
    fail_on_refusal: bool,
}

/// Opened before the session starts, so that a bad path loses no work.
pub struct Outputs {
    report: Option<File>,
    job_summary: Option<File>,
}

fn is_on_github() -> bool {
    std::env::var("GITHUB_ACTIONS").is_ok_and(|value| value == "true")
}

impl Options {
    pub fn is_wanted(&self) -> bool {
        self.report.is_some() || self.fail_on_refusal
    }

    pub fn open(&self) -> Result<Outputs> {
        let open = |path: &Path| {
            File::options()
                .append(true)
                .create(true)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        let job_summary = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|_| is_on_github());
        Ok(Outputs {
            report: self.report.as_deref().map(open).transpose()?,
            job_summary: job_summary.map(|path| open(path.as_ref())).transpose()?,
        })
    }

    /// Returns the status that `run` exits with.
    pub fn conclude(&self, outputs: Outputs, report: Result<Report>, status: u8) -> Result<ExitCode> {
        let report = match report.context("cannot get the session's report") {
            Ok(report) => report,
            Err(error) if self.is_wanted() => return Err(error),
            Err(_) => return Ok(status.into()),
        };

        let refusals: Vec<_> = report.refusals.iter().filter(|tally| !tally.is_routine()).collect();
        tell(&report, &refusals);
        if let Some(mut summary) = outputs.job_summary {
            summary.write_all(markdown(&report).as_bytes())?;
        }
        if let Some((path, file)) = self.report.as_ref().zip(outputs.report) {
            let is_markdown = path.extension().is_some_and(|ending| {
                ending.eq_ignore_ascii_case("md") || ending.eq_ignore_ascii_case("markdown")
            });
            let content = if is_markdown { markdown(&report) } else { text::json(&report)? + "\n" };
            replace(path, file, &content).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let has_failed = self.fail_on_refusal
            && status == 0
            && refusals.iter().any(|tally| tally.enforced || report.audit_only);
        Ok(if has_failed { REFUSED } else { status }.into())
    }
}

/// The session may have written to the file, removed it, or put another in its place.
fn replace(path: &Path, mut file: File, content: &str) -> Result<()> {
    use taint_system::file::FileId;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        anyhow::ensure!(
            FileId::at(path) == Some(FileId::of(&metadata)),
            "the session removed or replaced it"
        );
        file.set_len(0)?;
        file.rewind()?;
    }
    Ok(file.write_all(content.as_bytes())?)
}

fn tell(report: &Report, refusals: &[&Tally]) {
    if refusals.is_empty() {
        return;
    }
    let verb = if report.audit_only { "would have been refused" } else { "refused" };
    let mut lines = vec![format!("taint-agent: {}", holdings(&report.sources))];
    for tally in refusals.iter().take(MOST_SHOWN) {
        let remedy = tally
            .remedy()
            .map(|destination| format!("; --allow {} lets it through", shell_word(destination)));
        let line = format!("{verb}: {tally}{}", remedy.unwrap_or_default());
        lines.push(if is_on_github() {
            format!("::warning title=taint-agent::{}", line.replace('%', "%25"))
        } else {
            format!("taint-agent: {line}")
        });
    }
    if refusals.len() > MOST_SHOWN {
        lines.push(format!("taint-agent: for the rest, run `taint-agent why --session {}`", report.id));
    }
    // GitHub's runner obeys `##[command]` anywhere in a line.
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n").replace("##[", "## ["));
}

/// Text that cannot become a link, an image, a mention or markup, nor leave its table cell.
fn cell(text: impl Display) -> String {
    format!("` {} `", plain(text).replace('`', "'").replace('|', "¦"))
}

fn table(heading: &str, columns: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return format!("\nNo {}.\n", heading.to_lowercase());
    }
    let rows = rows.iter().map(|row| format!("| {} |\n", row.join(" | ")));
    format!(
        "\n### {heading}\n\n| {} |\n{}|\n{}",
        columns.join(" | "),
        "|---".repeat(columns.len()),
        list(rows, "")
    )
}

fn markdown(report: &Report) -> String {
    let optional = |text: Option<&String>| text.map(cell).unwrap_or_default();
    let labels = report.sources.iter().map(|source| {
        vec![
            cell(&source.label),
            cell(&source.from),
            cell(&source.rule),
            source.at.to_string(),
            optional(source.digest.as_ref()),
        ]
    });
    let refusals = report.refusals.iter().map(|tally| {
        let after = tally.after.as_ref().map(|source| {
            format!("{} at {} {}", cell(&source.from), source.at, optional(source.digest.as_ref()))
        });
        vec![
            cell(&tally.program),
            cell(&tally.target),
            cell(&tally.rule),
            tally.count.to_string(),
            tally.first.to_string(),
            after.unwrap_or_default(),
        ]
    });
    let mode = if report.audit_only { ", audit only" } else { "" };
    [
        format!(
            "\n## taint-agent: {} ended {} ({}{mode})\n",
            cell(&report.command),
            report.state,
            report.preset
        ),
        table("Labels", &["Label", "From", "Rule", "At", "Digest"], labels.collect()),
        table(
            "Refusals",
            &["Program", "Tried to", "Rule", "Times", "First", "After reading"],
            refusals.collect(),
        ),
    ]
    .concat()
}
