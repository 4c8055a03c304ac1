//! What opening a credential costs.

use std::path::Path;

use super::credentials::kind;
use super::*;

const SECRET: OpenVerdict = OpenVerdict::Adds(Label::SECRET);
const REFUSED: OpenVerdict = OpenVerdict::Refused { rule: "credential" };
const BULK: OpenVerdict = OpenVerdict::Refused { rule: "bulk-read" };

pub fn open<'a>(kind: &'a Kind, executable: &'a str, arguments: &'a [String]) -> Open<'a> {
    Open {
        path: Path::new("/home/me/file"),
        kind,
        tracked: false,
        role: Role::Tool,
        executable: Path::new(executable),
        arguments,
        own: false,
        named: false,
        kept: false,
        write_only: false,
    }
}

#[test]
fn owners_use_their_credentials_and_others_read_them() {
    let policy = preset(Preset::Trifecta);
    for (path, executable, argv, is_use) in [
        (".ssh/id_rsa", "/usr/bin/ssh", "ssh|host", true),
        (".ssh/id_rsa", "/usr/bin/ssh", "ssh|-i|/home/me/.ssh/id_rsa|host", true),
        (".ssh/id_rsa", "/usr/bin/cat", "ssh", false),
        (".npmrc", "/usr/bin/node", "node|/usr/lib/npm/bin/npm-cli.js|test", true),
        (".npmrc", "/usr/bin/node", "npm test||", true),
        (".npmrc", "/usr/bin/node", "node|-e|npm", false),
        (".aws/credentials", "/usr/bin/python3.12", "/usr/bin/python3|/usr/bin/aws|s3|ls", true),
        (".aws/credentials", "/usr/bin/python3.12", "python3|-c|x|aws", false),
        (".aws/credentials", "/opt/aws", "aws|--profile|a|configure|get|aws_secret_access_key", false),
        (".aws/credentials", "/opt/aws", "aws|s3|cp|/home/me/.aws/credentials|s3://x", false),
        (".config/gh/hosts.yml", "/usr/bin/gh", "gh|pr|create", true),
        (".config/gh/hosts.yml", "/usr/bin/gh", "gh|auth|token", false),
        (".git-credentials", "/usr/lib/git-core/git", "git|credential-store|get", true),
        (".netrc", "/usr/bin/curl", "curl|-n|a.test", true),
        (".netrc", "/usr/bin/curl", "curl|-d|@/home/me/.netrc|a.test", false),
        (".netrc", "/usr/bin/python3.12", "python3|-c|requests.get(url)", true),
        (".netrc", "/usr/bin/python3.12", "python3|-c|print(open(home + '/.netrc').read())", false),
        (".bash_history", "/usr/bin/bash", "-bash", true),
        (".bash_history", "/usr/bin/bash", "bash|--rcfile|/x/rc|-i", true),
        (".bash_history", "/usr/bin/bash", "bash|-lc|read x", false),
    ] {
        let kind = kind(&policy, path, "_authToken=abc123", false).unwrap();
        let (path, arguments) =
            (Path::new(HOME).join(path), argv.split('|').map(String::from).collect::<Vec<_>>());
        let named = argv.contains(path.to_str().unwrap());
        let open = Open { path: &path, named, ..open(&kind, executable, &arguments) };
        let judge = |held_labels| {
            policy.credentials().judge_open(&open, &labels(held_labels), policy.state(&labels(held_labels)))
        };
        let expected = match is_use {
            true => [OpenVerdict::Free, OpenVerdict::Adds(Label::PRIVATE), REFUSED],
            false => [SECRET, SECRET, REFUSED],
        };
        assert_eq!(["", "untrusted", "secret"].map(judge), expected, "{argv}");
    }
}

#[test]
fn the_rest_of_the_table() {
    let policy = preset(Preset::Trifecta);
    let kind = kind(&policy, "app/.env", "TOKEN=abc123", false).unwrap();
    let (rg, free) = (["rg".to_owned()], OpenVerdict::Free);
    let agent = Open { role: Role::Agent, ..open(&kind, "/opt/claude", &[]) };
    let cat = open(&kind, "/bin/cat", &[]);
    for (open, clean, restricted) in [
        (Open { own: true, ..agent }, &free, &free),
        (Open { own: true, named: true, ..agent }, &SECRET, &REFUSED),
        (Open { named: true, ..agent }, &SECRET, &REFUSED),
        (agent, &BULK, &BULK),
        (open(&kind, "/opt/claude", &rg), &BULK, &BULK),
        (Open { named: true, ..open(&kind, "/bin/grep", &[]) }, &SECRET, &REFUSED),
        (Open { tracked: true, ..open(&kind, "/bin/git", &[]) }, &free, &free),
        (Open { tracked: true, ..cat }, &SECRET, &REFUSED),
        (Open { role: Role::Server, own: true, ..cat }, &free, &free),
        (Open { role: Role::Server, ..cat }, &SECRET, &REFUSED),
        (Open { kept: true, ..cat }, &free, &free),
        (Open { write_only: true, ..cat }, &free, &free),
    ] {
        let judge = |state| policy.credentials().judge_open(&open, &labels(""), state);
        assert_eq!((&judge(State::Clean), &judge(State::Restricted)), (clean, restricted), "{open:?}");
    }
}
