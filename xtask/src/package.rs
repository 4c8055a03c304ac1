//! Builds the Debian package and the static tarball, for the machine's own architecture.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::{Checked, command, root};

const FOLDER: &str = "target/package";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/taint-agent"),
    ("fish", "share/fish/vendor_completions.d/taint-agent.fish"),
    ("zsh", "share/zsh/vendor-completions/_taint-agent"),
];

pub fn run() -> Result<()> {
    println!("{}\n{}", debian()?.display(), tarball()?.display());
    Ok(())
}

pub fn release_binary() -> Result<PathBuf> {
    command(env!("CARGO")).args(["build", "--quiet", "--release", "--locked"]).check()?;
    Ok(root().join("target/release/taint-agent"))
}

/// Linked against the system's C library, so that it resolves names and users as the system does.
pub fn debian() -> Result<PathBuf> {
    let architecture = command("dpkg").arg("--print-architecture").read()?;
    let tree = fresh_folder("debian")?;
    lay_out(&release_binary()?, &tree.join("usr"))?;
    command("install")
        .args(["-D", "packaging/prometheus/alerts.yml"])
        .arg(tree.join("usr/share/taint-agent/alerts.yml"))
        .args(["-m", "644"])
        .check()?;
    command("cp").args(["-r", "packaging/debian"]).arg(tree.join("DEBIAN")).check()?;
    let libc = command("getconf").arg("GNU_LIBC_VERSION").read()?.replace("glibc ", "");
    let control = fs::read_to_string(tree.join("DEBIAN/control"))?;
    fs::write(
        tree.join("DEBIAN/control"),
        control
            .replace("@VERSION@", VERSION)
            .replace("@ARCHITECTURE@", &architecture)
            .replace("@LIBC@", &libc),
    )?;
    command("chmod").args(["-R", "u=rwX,go=rX"]).arg(&tree).check()?;
    let package = tree.with_file_name(format!("taint-agent_{VERSION}_{architecture}.deb"));
    command("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).args([&tree, &package]).read()?;
    Ok(package)
}

/// Only the last step differs from the other build, whose binary this replaces until the next.
pub fn tarball() -> Result<PathBuf> {
    let mut build = command(env!("CARGO"));
    build
        .args([
            "rustc",
            "--package=taint-agent",
            "--quiet",
            "--release",
            "--locked",
            "--",
            "-Ctarget-feature=+crt-static",
            "-Cstrip=symbols",
        ])
        .check()?;
    let name = format!("taint-agent-{VERSION}-{}-linux", std::env::consts::ARCH);
    lay_out(&root().join("target/release/taint-agent"), &fresh_folder(&name)?)?;
    let archive = root().join(FOLDER).join(format!("{name}.tar.gz"));
    command("tar")
        .args(["--owner=0", "--group=0", "--sort=name", "-C", FOLDER, "-czf"])
        .arg(&archive)
        .arg(name)
        .check()?;
    Ok(archive)
}

fn fresh_folder(name: &str) -> Result<PathBuf> {
    let folder = root().join(FOLDER).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// The binary, manual pages, completions and documents, as under `/usr`.
fn lay_out(binary: &Path, prefix: &Path) -> Result<()> {
    let [programs, manuals, documents] =
        ["bin", "share/man/man1", "share/doc/taint-agent"].map(|folder| prefix.join(folder));
    [&programs, &manuals, &documents].into_iter().try_for_each(fs::create_dir_all)?;
    fs::copy(binary, programs.join("taint-agent"))?;
    command(binary).arg("manual").arg(&manuals).check()?;
    command("gzip").args(["-9nr"]).arg(&manuals).check()?;
    command("cp")
        .args(["-r", "README.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT", "docs", "policies"])
        .arg(&documents)
        .check()?;
    for (shell, place) in COMPLETIONS {
        let path = prefix.join(place);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, command(binary).args(["completions", shell]).read()? + "\n")?;
    }
    Ok(())
}
