//! What `run` and `report` leave behind: a few lines on standard error, a report file,
//! and GitHub's job summary and outputs.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result};
use taint_session::notice::holdings;
use taint_system::text::{self, list, plain, shell_word};
use taint_wire::audit::{AGENT_STOPPED, Entry, Filter, Page, Record};
use taint_wire::client::Client;
use taint_wire::protocol::Request;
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
    step_outputs: Option<File>,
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
        let runners = |variable| {
            std::env::var_os(variable).filter(|_| is_on_github()).map(|path| open(path.as_ref())).transpose()
        };
        Ok(Outputs {
            report: self.report.as_deref().map(open).transpose()?,
            job_summary: runners("GITHUB_STEP_SUMMARY")?,
            step_outputs: runners("GITHUB_OUTPUT")?,
        })
    }

    /// Returns the status that `run` exits with.
    pub fn conclude(&self, outputs: Outputs, reports: Result<Vec<Report>>, status: u8) -> Result<ExitCode> {
        let reports = match reports.context("cannot get the session's report") {
            Ok(reports) => reports,
            Err(error) if self.is_wanted() => return Err(error),
            Err(_) => return Ok(status.into()),
        };
        let mut count = 0;
        for report in &reports {
            let refusals: Vec<_> = report.refusals.iter().filter(|tally| !tally.is_routine()).collect();
            tell(report, &refusals);
            count += refusals.iter().filter(|tally| tally.enforced || report.audit_only).count();
        }
        let as_markdown = || list(reports.iter().map(markdown), "");
        if let Some(mut summary) = outputs.job_summary {
            summary.write_all(as_markdown().as_bytes())?;
        }
        if let Some(mut file) = outputs.step_outputs {
            let state = reports.iter().map(|report| report.state).max().unwrap_or_default();
            let labels: BTreeSet<_> = reports.iter().flat_map(|report| &report.labels).collect();
            writeln!(
                file,
                "sessions={}\nstate={state}\nlabels={}\nrefusals={count}",
                reports.len(),
                list(labels, ",")
            )?;
        }
        if let Some((path, file)) = self.report.as_ref().zip(outputs.report) {
            let is_markdown = path.extension().is_some_and(|ending| {
                ending.eq_ignore_ascii_case("md") || ending.eq_ignore_ascii_case("markdown")
            });
            let as_json = reports.iter().map(|report| Ok(text::json(report)? + "\n"));
            let content = if is_markdown { as_markdown() } else { as_json.collect::<Result<_>>()? };
            replace(path, file, &content).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(if self.fail_on_refusal && status == 0 && count > 0 { REFUSED } else { status }.into())
    }
}

#[derive(clap::Args)]
pub struct JobOptions {
    /// Only the sessions that started from then on, as in 2027-01-04T09:30:00Z
    #[arg(long, value_name = "TIME", env = "TAINT_AGENT_SINCE", value_parser = humantime::parse_rfc3339)]
    since: SystemTime,
    #[command(flatten)]
    report: Options,
}

/// `taint-agent report`
pub fn run(options: &JobOptions, socket: Option<&Path>) -> Result<ExitCode> {
    // A session may have left a link in its place.
    for path in options.report.report.iter() {
        let _ = std::fs::remove_file(path);
        File::create_new(path).with_context(|| format!("cannot create {}", path.display()))?;
    }
    let outputs = options.report.open()?;
    let filter = Filter {
        since: Some(options.since.into()),
        events: vec!["start".into(), "daemon".into()],
        ..Filter::default()
    };
    let page: Page = Client::call_patiently(socket, &Request::Log(filter))?;
    let (mut reports, mut status) = (Vec::new(), 0);
    for record in page.lines.iter().map(|line| serde_json::from_str::<Record>(line)) {
        match record? {
            Record { session, entry: Entry::Start { .. }, .. } => {
                reports.push(Client::call_patiently(socket, &Request::Why { session: Some(session) })?);
            }
            Record { entry: Entry::Daemon { what }, .. } if what.starts_with(AGENT_STOPPED) => {
                warn(&[what]);
                status = REFUSED;
            }
            _ => {}
        }
    }
    if reports.is_empty() && status == 0 {
        warn(&["no agent has run. One in a container of its own is not covered".into()]);
    }
    options.report.conclude(outputs, Ok(reports), status)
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
    let line = |tally: &&Tally| {
        let remedy = tally
            .remedy()
            .map(|destination| format!("; --allow {} lets it through", shell_word(destination)));
        format!("{verb}: {tally}{}", remedy.unwrap_or_default())
    };
    print(&format!("taint-agent: {}", holdings(&report.sources)));
    warn(&refusals.iter().take(MOST_SHOWN).map(line).collect::<Vec<_>>());
    if refusals.len() > MOST_SHOWN {
        print(&format!("taint-agent: for the rest, run `taint-agent why --session {}`", report.id));
    }
}

fn warn(lines: &[String]) {
    for line in lines {
        print(&if is_on_github() {
            format!("::warning title=taint-agent::{}", line.replace('%', "%25"))
        } else {
            format!("taint-agent: {line}")
        });
    }
}

fn print(line: &str) {
    // GitHub's runner obeys `##[command]` anywhere in a line.
    let _ = writeln!(std::io::stderr(), "{}", line.replace("##[", "## ["));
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
