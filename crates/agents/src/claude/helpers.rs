//! The commands that Claude Code runs to get its login. They count as servers, and so keep the network.

use serde_json::Value;
use taint_system::file::expand_home;

use crate::setup::{Invocation, Server, expand};

const SETTINGS: [&str; 5] =
    ["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper"];
/// Unlike `npm` or `make`, these run nothing that they find in the workspace.
const KEY_PROGRAMS: [&str; 9] = ["aws", "az", "bw", "cat", "gcloud", "op", "pass", "secret-tool", "vault"];
const INTERPRETERS: [&str; 4] = ["bash", "node", "python3", "sh"];

/// `settings` go from the weakest to the strongest.
pub fn configured(settings: &[Value], invocation: &Invocation) -> Vec<Server> {
    let helper = |name: &&str| {
        let line = settings.iter().rev().find_map(|settings| settings[name].as_str())?;
        let words = protectable_words(line, invocation)?;
        let mut server =
            Server::new(name, "sh".into(), &["-c".into(), line.into()], &words, invocation.folder);
        server.is_helper = true;
        Some(server)
    };
    SETTINGS.iter().filter_map(helper).collect()
}

/// None unless protecting the files among the words keeps a tool from changing what the line runs.
fn protectable_words(
    line: &str,
    &Invocation { environment, folder, home, .. }: &Invocation,
) -> Option<Vec<String>> {
    let braced = regex::Regex::new(r"\$([A-Za-z_][A-Za-z0-9_]*)").ok()?.replace_all(line, "$${$1}");
    let line = expand(&braced, environment);
    let words = shlex::split(&line)
        .filter(|_| !line.contains(['$', '`', ';', '&', '|', '<', '(', '*', '?', '\n']))?;
    let mut paths: Vec<_> = words.iter().map(|word| expand_home(word, folder, home)).collect();
    let program = words.first()?.as_str();
    let name = taint_system::process::program_name(program);
    let is_script = |place: usize| paths.get(place).is_some_and(|path| path.is_file());
    // An installed program, such as /usr/bin/make, is no script of the user's.
    let is_own_script =
        program.contains('/') && is_script(0) && [home, folder].iter().any(|it| paths[0].starts_with(it));
    let is_fixed = KEY_PROGRAMS.contains(&name)
        || INTERPRETERS.contains(&name) && is_script(1)
        || is_own_script && words.len() == 1;
    paths.extend(crate::find_program(program.as_ref(), environment));
    is_fixed.then(|| paths.iter().map(|path| path.display().to_string()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use taint_system::process::Environment;

    use super::*;

    #[test]
    fn a_helper_is_a_server_only_if_its_code_can_be_protected() {
        let home = tempfile::tempdir().unwrap();
        let (home, script) = (home.path(), home.path().join("key.sh"));
        std::fs::write(&script, "").unwrap();
        let environment = Environment::from([("HOME".into(), home.display().to_string())]);
        let invocation = Invocation { arguments: &[], environment: &environment, folder: home, home };
        let server = |line: &str| configured(&[json!({"apiKeyHelper": line})], &invocation).pop();
        for line in ["~/key.sh", "$HOME/key.sh", "\"${HOME}\"/key.sh", "./key.sh", "bash key.sh --quiet"] {
            assert!(
                server(line).is_some_and(|it| it.files.iter().any(|file| file.ends_with("key.sh"))),
                "{line}"
            );
        }
        assert!(server("aws sso login --profile work").is_some());
        for line in [
            "npm run -s key",
            "/usr/bin/make",
            "./missing.sh",
            "$UNSET/key.sh",
            "cat key.sh | sh",
            "sh -c ./key.sh",
        ] {
            assert!(server(line).is_none(), "{line}");
        }
    }
}
