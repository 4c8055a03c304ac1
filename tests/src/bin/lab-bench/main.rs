//! Times taint-agent in the lab, in one run beside a bare process and its peers: `cargo xtask bench`.

mod contender;
mod sections;
mod table;
mod worker;

use std::env;

use contender::Arena;

type Section = (&'static str, fn(&Arena));

const SECTIONS: [Section; 13] = [
    ("launch", sections::launch),
    ("calls", sections::calls),
    ("outsiders", sections::outsiders),
    ("hook", sections::hook),
    ("label", sections::label),
    ("crowds", sections::crowds),
    ("files", sections::files),
    ("gateway", sections::gateway),
    ("services", sections::services),
    ("review", sections::review),
    ("workloads", sections::workloads),
    ("cold", sections::cold_launch),
    ("memory", sections::memory),
];

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let Some(("worker", job)) = arguments.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        return println!("{}", worker::run(job));
    }
    for (name, section) in SECTIONS {
        if arguments.is_empty() || arguments.iter().any(|wanted| wanted == name) {
            section(&Arena::new());
        }
    }
}
