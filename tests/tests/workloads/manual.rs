//! The documents' examples are command lines that the binary takes.

use std::fs;

use taint_lab::*;

#[test]
fn each_example_has_only_subcommands_flags_and_values_that_exist() {
    let top = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let pages = fs::read_dir(format!("{top}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages
        .filter(|page| page.extension().is_some_and(|ending| ending == "md"))
        .chain([format!("{top}/README.md").into()]);
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let lines = blocks
        .flat_map(str::lines)
        .filter_map(|line| line.trim_start_matches("sudo ").strip_prefix("taint-agent "));
    let own_words = |line: &str| {
        [" -- ", " #", " |", " >", " <", " \\", ";"]
            .iter()
            .fold(line, |line, end| line.split(end).next().unwrap())
            .to_owned()
    };
    let (lab, examples) = (Lab::new(), lines.map(own_words).collect::<Vec<_>>());
    let is_taken = |words: &str| {
        lab.command("sh").args(["-c", &format!("taint-agent {words} --help")]).finish().code == 0
    };
    assert!(examples.len() > 20 && !is_taken("run --no-such-flag"));
    assert_eq!(examples.iter().filter(|words| !is_taken(words)).collect::<Vec<_>>(), [""; 0]);
}
