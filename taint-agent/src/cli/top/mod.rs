//! `taint-agent top`

mod view;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::widgets::TableState;
use taint_wire::question::{Choice, Question, Response};

use taint_system::text::{list, plain, quoted};
use taint_system::time::Time;
use taint_wire::client::Client;
use taint_wire::protocol::{Request, Status};
use taint_wire::session::{Report, Tally};

const REFRESH: Duration = Duration::from_millis(500);
const SHORT_GRANT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Options {
    /// Also show each new refusal on the desktop, through notify-send
    #[arg(long)]
    notify: bool,
}

#[derive(Default)]
struct Screen {
    sessions: Vec<Report>,
    /// The id of the chosen session, which stays chosen as others come and go.
    chosen: Option<String>,
    refusal: TableState,
    /// A question, and exactly what a yes will send: the lists may change while it is open.
    asking: Option<(String, Request)>,
    message: String,
    /// A session's own question, and what has been typed for it.
    question: Option<(Question, String)>,
}

pub fn run(options: &Options, socket: Option<&Path>) -> Result<()> {
    let client = Client::connect_or_start(socket)?;
    let mut terminal = ratatui::try_init().context("top needs a terminal: try `taint-agent log --follow`")?;
    let result = Screen::default().watch(&mut terminal, client, options.notify);
    ratatui::restore();
    result
}

impl Screen {
    fn watch(&mut self, terminal: &mut DefaultTerminal, mut client: Client, notifies: bool) -> Result<()> {
        let (mut seen_until, mut asked_at) = (Time::now(), Instant::now());
        loop {
            match client.call::<Status>(&Request::Status) {
                Ok(status) => self.sessions = status.sessions,
                Err(_) => {
                    client = Client::connect(Some(&client.socket))
                        .inspect_err(|error| self.message = error.to_string())
                        .unwrap_or(client)
                }
            }
            self.sessions.sort_by_key(|report| report.started);
            let waiting =
                client.call::<Vec<Question>>(&Request::Questions { is_watcher: true }).unwrap_or_default();
            if self.question.as_ref().is_none_or(|(shown, _)| !waiting.contains(shown)) {
                self.question = waiting.into_iter().next().map(|question| (question, String::new()));
                asked_at = Instant::now();
            }
            let refusals = self
                .sessions
                .iter()
                .flat_map(|report| &report.refusals)
                .filter(|tally| tally.first > seen_until && !tally.is_routine());
            if let Some(latest) = refusals.max_by_key(|tally| tally.first).filter(|_| notifies) {
                seen_until = latest.first;
                notify(latest).unwrap_or_else(|error| self.message = format!("{error:#}"));
            }
            terminal.draw(|frame| view::draw(self, frame))?;
            if event::poll(REFRESH)?
                && let Event::Key(key) = event::read()?
            {
                let quits = key.code == KeyCode::Char('q') && self.question.is_none()
                    || key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('c');
                match self.asking.take() {
                    _ if quits => return Ok(()),
                    // That key was meant for what was there before.
                    _ if self.question.is_some() && asked_at.elapsed() < REFRESH => {}
                    _ if self.question.is_some() => {
                        let answered = self.answer(key.code).map(|request| client.call::<()>(&request));
                        self.message = answered.and_then(Result::err).map(plain).unwrap_or_default();
                    }
                    Some((_, request)) if key.code == KeyCode::Char('y') => {
                        self.message = client.call::<Report>(&request).map_or_else(plain, |_| "Done.".into())
                    }
                    Some(_) => self.message = "Nothing was changed.".into(),
                    None => self.press(key.code),
                }
            }
        }
    }

    /// Enter gives the usual yes and Esc a no. Any other key is typed, or picks a choice by its number.
    fn answer(&mut self, key: KeyCode) -> Option<Request> {
        let (question, typed) = self.question.as_mut()?;
        let choice = match key {
            KeyCode::Enter => question.choices[0],
            KeyCode::Esc => Choice::No,
            KeyCode::Backspace => return typed.pop().and(None),
            KeyCode::Char(letter) if question.to_type.as_ref().is_some_and(|text| text != typed) => {
                typed.push(letter);
                return None;
            }
            KeyCode::Char(digit) => *question.choices.get((digit.to_digit(10)? as usize).checked_sub(1)?)?,
            _ => return None,
        };
        let response = Response { id: question.id, choice, typed: typed.clone() };
        Some(Request::Answer { session: Some(question.session.clone()), response })
    }

    fn place(&self) -> usize {
        self.sessions.iter().position(|report| Some(&report.id) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn session(&self) -> Option<&Report> {
        self.sessions.get(self.place())
    }

    fn press(&mut self, key: KeyCode) {
        self.message.clear();
        let count = self.sessions.len().max(1);
        match key {
            KeyCode::Tab | KeyCode::Right => self.choose((self.place() + 1) % count),
            KeyCode::BackTab | KeyCode::Left => self.choose((self.place() + count - 1) % count),
            KeyCode::Down | KeyCode::Char('j') => self.refusal.select_next(),
            KeyCode::Up | KeyCode::Char('k') => self.refusal.select_previous(),
            KeyCode::Char('a') => self.offer_grant(None),
            KeyCode::Char('t') => self.offer_grant(Some(SHORT_GRANT)),
            KeyCode::Char('c') => {
                self.asking = self.session().filter(|report| !report.labels.is_empty()).map(|report| {
                    let labels: Vec<_> = report.labels.iter().map(ToString::to_string).collect();
                    let question =
                        format!("Clear {}? The model still remembers what it has read.", list(&labels, ", "));
                    (question, Request::Clear { session: Some(report.id.clone()), labels })
                });
            }
            _ => {}
        }
    }

    fn choose(&mut self, place: usize) {
        self.chosen = self.sessions.get(place).map(|report| report.id.clone());
        self.refusal.select_first();
    }

    fn offer_grant(&mut self, duration: Option<Duration>) {
        let Some(report) = self.session() else { return };
        let chosen = report.refusals.iter().rev().nth(self.refusal.selected().unwrap_or(0));
        let Some(destination) = chosen.and_then(|tally| tally.remedy()) else {
            return self.message = "No grant lets that through.".into();
        };
        let span = duration.map_or("until the session ends".into(), |duration| {
            format!("for {}", humantime::format_duration(duration))
        });
        let question = format!("Allow {} {span}?", quoted(&destination));
        self.asking = Some((
            question,
            Request::Allow { session: Some(report.id.clone()), destinations: vec![destination], duration },
        ));
    }
}

fn notify(tally: &Tally) -> Result<()> {
    // A notification's body is markup, with backslash escapes.
    let body = tally
        .to_string()
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\\', "\\\\");
    let mut command = std::process::Command::new("notify-send");
    command
        .args(["--app-name=taint-agent", "--", "taint-agent refused something", &body])
        .output()
        .map(drop)
        .context("cannot run notify-send")
}
