//! Times taint-agent in the lab, in one run beside a bare process and its peers: `cargo xtask bench`.

mod contender;
mod floor;
mod sections;
mod table;
mod worker;

use std::env;

use contender::Arena;
use sections::{calls, features, labels, security_programs, starts, work};

type Section = (&'static str, fn(&Arena));

const SECTIONS: [Section; 16] = [
    ("launch", starts::launch),
    ("cold", starts::cold_launch),
    ("hook", starts::hook),
    ("calls", calls::calls),
    ("outsiders", calls::outsiders),
    ("files", work::files),
    ("database", work::database),
    ("workloads", work::workloads),
    ("label", labels::label),
    ("crowds", labels::crowds),
    ("memory", labels::memory),
    ("gateway", features::gateway),
    ("services", features::services),
    ("questions", features::questions),
    ("review", features::review),
    ("suggest", features::suggest),
];

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        Some(("worker", job)) => return println!("{}", worker::run(job)),
        Some(("floor", command)) => floor::run(command),
        Some(("security-programs", [])) => return security_programs::all(&Arena::new()),
        _ => {}
    }
    let names = SECTIONS.map(|(name, _)| name);
    if let Some(unknown) = arguments.iter().find(|wanted| !names.contains(&wanted.as_str())) {
        eprintln!("{unknown} is none of the sections: {}", names.join(", "));
        std::process::exit(2);
    }
    for (name, section) in SECTIONS {
        if arguments.is_empty() || arguments.iter().any(|wanted| wanted == name) {
            section(&Arena::new());
        }
    }
}
