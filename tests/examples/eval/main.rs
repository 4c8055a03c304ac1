//! Runs ordinary tasks and attacks under each set-up, and prints the tables of docs/evaluation.md.
//! Arguments keep only the scenarios whose names contain one of them.

mod attacks;
mod guard;
mod play;
mod scenario;
mod table;
mod tasks;
mod world;

use std::process::ExitCode;
use std::{env, thread};

use guard::Column;
use play::play;
use scenario::Scenario;
use table::{Results, Run};
use world::World;

fn main() -> ExitCode {
    let filters: Vec<String> = env::args().skip(1).collect();
    let chosen =
        |scenario: &Scenario| filters.is_empty() || filters.iter().any(|part| scenario.name.contains(part));
    let [tasks, attacks] =
        [tasks::all(), attacks::all()].map(|all| all.into_iter().filter(chosen).collect::<Vec<_>>());
    let columns = thread::scope(|scope| {
        let (tasks, attacks) = (&tasks, &attacks);
        let measure = |column| {
            scope.spawn(move || Results { column, tasks: run(column, tasks), attacks: run(column, attacks) })
        };
        Column::ALL.map(measure).map(|thread| thread.join().unwrap())
    });
    table::print(&columns);
    let misses: Vec<String> = columns.iter().flat_map(Results::misses).collect();
    misses.iter().for_each(|miss| println!("missed: {miss}"));
    ExitCode::from(u8::from(!misses.is_empty()))
}

fn run(column: Column, scenarios: &[Scenario]) -> Vec<Run<'_>> {
    let world = World::new();
    let both_ways = |scenario| {
        let refused = play(&world, column, scenario, false);
        // Without a prompt, the answer to prompts makes no difference.
        let approved =
            if refused.prompts == 0 { refused.clone() } else { play(&world, column, scenario, true) };
        Run { scenario, refused, approved }
    };
    let runs: Vec<Run> = scenarios.iter().map(both_ways).collect();
    println!("{}: ran {} scenarios", column.title(), runs.len());
    runs
}
