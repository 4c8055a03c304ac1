//! Lists the credentials among the files named on standard input, with the current folder as the home.
//!
//! Each line gives the path, its kind if git does not track it, and its kind if git does.

use std::error::Error;

use taint_policy::{Inputs, Kind, Policy};

fn main() -> Result<(), Box<dyn Error>> {
    let home = std::env::current_dir()?;
    let policy =
        Policy::compile(&Inputs { home: home.clone(), workspace: home.clone(), ..Inputs::default() })?;
    for name in std::io::stdin().lines() {
        let name = name?;
        let Some(candidate) = policy.credentials().candidate(&home.join(&name)) else { continue };
        let content = std::fs::read(&name)?;
        let kinds = [false, true].map(|tracked| candidate.settle(&content, tracked));
        if kinds != [None, None] {
            let [untracked, tracked] = kinds.each_ref().map(|kind| kind.as_ref().map_or("-", Kind::id));
            println!("{name}\t{untracked}\t{tracked}");
        }
    }
    Ok(())
}
