//! Draws `top`. All that a session controls is escaped before it gets here, by its `Display`.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, TableState, Wrap};
use taint_rules::State;
use taint_system::text::{list, plain, quoted, visible};
use taint_wire::session::{Report, Tally};

use super::Screen;
use crate::cli::status::labels;

const KEYS: &str = "tab session  ↑↓ refusal  a allow  t allow 10m  c clear  q quit";
const MOST_SESSION_ROWS: usize = 8;

fn section(title: &str) -> Block<'_> {
    Block::new().borders(Borders::TOP).title(format!(" {title} ").bold())
}

pub fn draw(screen: &mut Screen, frame: &mut Frame) {
    if let Some((question, typed)) = &screen.question {
        let choices =
            list(question.choices.iter().zip(1..).map(|(choice, key)| format!("{key} {choice}")), "   ");
        let typing = question
            .to_type
            .iter()
            .map(|text| format!("To allow it, first type {text}: {}\n", visible(typed)));
        let text = Paragraph::new(format!("{}\n{}{choices}", question.text, list(typing, "")))
            .yellow()
            .wrap(Wrap { trim: false });
        return frame.render_widget(text.block(section("Question")), frame.area());
    }
    let chosen = screen.session().cloned();
    let sources =
        chosen.iter().flat_map(|report| &report.sources).map(|source| Line::from(source.to_string()));
    let grants = chosen
        .iter()
        .flat_map(|report| &report.grants)
        .map(|grant| Line::from(format!("allowed: {grant}")).green());
    let facts: Vec<_> = sources.chain(grants).collect();
    let heights = [
        Length(screen.sessions.len().clamp(1, MOST_SESSION_ROWS) as u16 + 3),
        Length(facts.len().clamp(1, 8) as u16 + 2),
        Fill(1),
        Length(2),
    ];
    let [top, middle, bottom, foot] = Layout::vertical(heights).areas(frame.area());

    let sessions = Table::new(
        screen.sessions.iter().map(session_row),
        [Length(8), Length(10), Length(26), Length(12), Fill(1)],
    );
    let sessions = sessions
        .header(Row::new(["ID", "STATE", "LABELS", "COMMAND", "WORKSPACE"]).dim())
        .block(section("Sessions"));
    frame.render_stateful_widget(
        sessions.highlight_symbol("> "),
        top,
        &mut TableState::new().with_selected(screen.place()),
    );
    frame.render_widget(Paragraph::new(facts).block(section("Labels and grants")), middle);

    let rows = chosen.iter().flat_map(|report| report.refusals.iter().rev()).map(refusal_row);
    let refusals = Table::new(rows, [Length(8), Length(5), Length(15), Fill(1), Length(14)]);
    let refusals = refusals
        .header(Row::new(["UTC", "TIMES", "PROGRAM", "TRIED TO", "RULE"]).dim())
        .block(section("Refused"));
    screen.refusal.selected_mut().get_or_insert(0);
    frame.render_stateful_widget(
        refusals.highlight_symbol("> ").row_highlight_style(Style::new().bold()),
        bottom,
        &mut screen.refusal,
    );

    let line = match &screen.asking {
        Some((question, _)) => Line::from(format!("{question} [y/N]")).yellow().bold(),
        None if screen.message.is_empty() => Line::from(KEYS).dim(),
        None => Line::from(screen.message.as_str()),
    };
    frame.render_widget(Paragraph::new(line).wrap(Wrap { trim: true }), foot);
}

fn session_row(report: &Report) -> Row<'static> {
    let state = match report.state {
        State::Clean => report.state.to_string().green(),
        State::Guarded => report.state.to_string().yellow(),
        State::Restricted => report.state.to_string().red(),
    };
    Row::new([
        Cell::from(report.id.clone()),
        state.into(),
        labels(report).into(),
        quoted(&report.command).into(),
        quoted(report.workspace.display()).into(),
    ])
}

fn refusal_row(tally: &Tally) -> Row<'static> {
    let clock = tally.last.to_string().split(['T', 'Z']).nth(1).unwrap_or_default().to_owned();
    Row::new([
        clock,
        tally.count.to_string(),
        quoted(&tally.program),
        tally.target.to_string(),
        plain(&tally.rule),
    ])
}
