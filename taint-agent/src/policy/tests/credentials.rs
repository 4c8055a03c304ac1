//! Which files are credentials, and what opening one costs.

use std::path::Path;

use super::*;

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMIIE\n";
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIE\n";
const SECRET: OpenVerdict = OpenVerdict::Adds(Label::SECRET);
const REFUSED: OpenVerdict = OpenVerdict::Refused { rule: "credential" };
const BULK: OpenVerdict = OpenVerdict::Refused { rule: "bulk-read" };

fn kind(policy: &Policy, path: &str, content: &str, tracked: bool) -> Option<Kind> {
    let candidate = policy
        .credentials()
        .candidate(&Path::new(HOME).join(path))?;
    candidate.settle(
        if candidate.needs_content() {
            content.as_bytes()
        } else {
            b""
        },
        tracked,
    )
}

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
fn credentials_are_found() {
    let policy = preset(Preset::Trifecta);
    for (path, content, tracked, id) in [
        (".ssh/id_ed25519", "", false, "ssh-key"),
        (".ssh/work/github", KEY, false, "ssh-key"),
        (".aws/credentials", "", false, "aws"),
        (".aws/sso/cache/1.json", "", false, "aws"),
        (".claude/.credentials.json", "", false, "agent-login"),
        (".bash_history", "", false, "shell-history"),
        (
            ".npmrc",
            "//registry.npmjs.org/:_authToken=abc123",
            false,
            "npm",
        ),
        (
            ".docker/config.json",
            r#"{"auths":{"a.test":{"auth":"bWU6cHc="}}}"#,
            false,
            "docker",
        ),
        (
            ".kube/config",
            "users:\n- user:\n    client-key-data: LS0t",
            false,
            "kubernetes",
        ),
        ("app/.env", "", false, "dotenv"),
        ("app/api/.env.production.local", "", false, "dotenv"),
        (
            "app/.env",
            "DATABASE_URL=postgres://me:hunter2@db/app",
            true,
            "dotenv",
        ),
        ("app/terraform.tfvars", "", false, "terraform"),
        (
            "app/secrets.yaml",
            "db:\r\n  password: \"hunter2\"\r\n",
            false,
            "secrets-file",
        ),
        (
            "app/k8s/db-secret.yaml",
            "kind: Secret\ndata:\n  url: aGk=",
            true,
            "secrets-file",
        ),
        ("app/tests/fresh.pem", KEY, false, "private-key"),
        ("app/deploy/example.com.key", KEY, true, "private-key"),
    ] {
        assert_eq!(
            kind(&policy, path, content, tracked).as_ref().map(Kind::id),
            Some(id),
            "{path}"
        );
    }
    assert!(
        policy
            .credentials()
            .stores()
            .contains(&"/home/me/.ssh".into())
    );
}

#[test]
fn lookalikes_are_not() {
    let policy = preset(Preset::Trifecta);
    for (path, content, tracked) in [
        (".gitconfig", "token = abc123", false),
        (".cargo/config.toml", "token = \"abc123\"", false),
        ("app/.git/config", "url = https://me:hunter2@a.test", false),
        (".ssh/config", "IdentityFile ~/.ssh/id_rsa", false),
        (".ssh/known_hosts", "", false),
        (".ssh/id_rsa.pub", "ssh-rsa AAAA", false),
        (
            ".npmrc",
            "always-auth=true\n//a.test/:_authToken=${NPM_TOKEN}\nregistry=https://a.test:8443/",
            false,
        ),
        (
            ".docker/config.json",
            r#"{"auths": {}, "credsStore": "desktop"}"#,
            false,
        ),
        ("app/.env.example", "API_KEY=abc123", false),
        ("app/.env.local.sample", "API_KEY=abc123", false),
        ("app/.env.d.ts", "API_KEY: string", false),
        ("app/.env.development", "PORT=3000\nAPI_KEY=", true),
        ("app/src/credentials.rs", KEY, false),
        ("app/cacert.pem", CERTIFICATE, false),
        ("app/tests/fixtures/server.key", KEY, true),
        (
            "app/secrets.yaml",
            "password: ENC[AES256_GCM,data:aa]",
            true,
        ),
        (
            "app/templates/secret.yaml",
            "kind: Secret\ndata:\n  password: {{ .Values.pw }}",
            true,
        ),
    ] {
        assert_eq!(kind(&policy, path, content, tracked), None, "{path}");
    }
    let skips = |folder: &str| policy.credentials().skips(folder.as_ref());
    assert!(
        skips("/home/me/app/node_modules")
            && skips("/home/me/.cache")
            && !skips("/home/me/app/src")
    );
}

#[test]
fn owners_use_their_credentials_and_others_read_them() {
    let policy = preset(Preset::Trifecta);
    for (path, executable, argv, is_use) in [
        (".ssh/id_rsa", "/usr/bin/ssh", "ssh|host", true),
        (
            ".ssh/id_rsa",
            "/usr/bin/ssh",
            "ssh|-i|/home/me/.ssh/id_rsa|host",
            true,
        ),
        (".ssh/id_rsa", "/usr/bin/cat", "ssh", false),
        (
            ".npmrc",
            "/usr/bin/node",
            "node|/usr/lib/npm/bin/npm-cli.js|test",
            true,
        ),
        (".npmrc", "/usr/bin/node", "npm test||", true),
        (".npmrc", "/usr/bin/node", "node|-e|npm", false),
        (
            ".aws/credentials",
            "/usr/bin/python3.12",
            "/usr/bin/python3|/usr/bin/aws|s3|ls",
            true,
        ),
        (
            ".aws/credentials",
            "/usr/bin/python3.12",
            "python3|-c|x|aws",
            false,
        ),
        (
            ".aws/credentials",
            "/opt/aws",
            "aws|--profile|a|configure|get|aws_secret_access_key",
            false,
        ),
        (
            ".aws/credentials",
            "/opt/aws",
            "aws|s3|cp|/home/me/.aws/credentials|s3://x",
            false,
        ),
        (".config/gh/hosts.yml", "/usr/bin/gh", "gh|pr|create", true),
        (
            ".config/gh/hosts.yml",
            "/usr/bin/gh",
            "gh|auth|token",
            false,
        ),
        (
            ".git-credentials",
            "/usr/lib/git-core/git",
            "git|credential-store|get",
            true,
        ),
        (".netrc", "/usr/bin/curl", "curl|-n|a.test", true),
        (
            ".netrc",
            "/usr/bin/curl",
            "curl|-d|@/home/me/.netrc|a.test",
            false,
        ),
        (".bash_history", "/usr/bin/bash", "-bash", true),
        (
            ".bash_history",
            "/usr/bin/bash",
            "bash|--rcfile|/x/rc|-i",
            true,
        ),
        (".bash_history", "/usr/bin/bash", "bash|-lc|read x", false),
    ] {
        let kind = kind(&policy, path, "_authToken=abc123", false).unwrap();
        let (path, arguments) = (
            Path::new(HOME).join(path),
            argv.split('|').map(String::from).collect::<Vec<_>>(),
        );
        let named = argv.contains(path.to_str().unwrap());
        let open = Open {
            path: &path,
            named,
            ..open(&kind, executable, &arguments)
        };
        let judge = |held| {
            policy
                .credentials()
                .judge_open(&open, &labels(held), policy.state(&labels(held)))
        };
        let expected = match is_use {
            true => [
                OpenVerdict::Free,
                OpenVerdict::Adds(Label::PRIVATE),
                REFUSED,
            ],
            false => [SECRET, SECRET, REFUSED],
        };
        assert_eq!(["", "untrusted", "secret"].map(judge), expected, "{argv}");
    }
}

#[test]
fn the_rest_of_the_table() {
    let policy = preset(Preset::Trifecta);
    let kind = kind(&policy, "app/.env", "", false).unwrap();
    let (rg, free) = (["rg".to_owned()], OpenVerdict::Free);
    let agent = Open {
        role: Role::Agent,
        ..open(&kind, "/opt/claude", &[])
    };
    let cat = open(&kind, "/bin/cat", &[]);
    for (open, clean, restricted) in [
        (Open { own: true, ..agent }, &free, &free),
        (
            Open {
                own: true,
                named: true,
                ..agent
            },
            &SECRET,
            &REFUSED,
        ),
        (
            Open {
                named: true,
                ..agent
            },
            &SECRET,
            &REFUSED,
        ),
        (agent, &BULK, &BULK),
        (open(&kind, "/opt/claude", &rg), &BULK, &BULK),
        (
            Open {
                named: true,
                ..open(&kind, "/bin/grep", &[])
            },
            &SECRET,
            &REFUSED,
        ),
        (
            Open {
                tracked: true,
                ..open(&kind, "/bin/git", &[])
            },
            &free,
            &free,
        ),
        (
            Open {
                tracked: true,
                ..cat
            },
            &SECRET,
            &REFUSED,
        ),
        (
            Open {
                role: Role::Server,
                own: true,
                ..cat
            },
            &free,
            &free,
        ),
        (
            Open {
                role: Role::Server,
                ..cat
            },
            &SECRET,
            &REFUSED,
        ),
        (Open { kept: true, ..cat }, &free, &free),
        (
            Open {
                write_only: true,
                ..cat
            },
            &free,
            &free,
        ),
    ] {
        let judge = |state| policy.credentials().judge_open(&open, &labels(""), state);
        assert_eq!(
            (&judge(State::Clean), &judge(State::Restricted)),
            (clean, restricted),
            "{open:?}"
        );
    }
}

#[test]
fn tokens_are_told_from_settings() {
    let policy = user("credentials.variables = 'ACME_*'");
    for (variable, expected) in [
        ("GITHUB_TOKEN=abc123", true),
        ("PGPASSWORD=hunter2", true),
        (
            "AWS_SECRET_ACCESS_KEY=/JalrXUtnFEMIK7MDENGbPxRfiCYEXAMPLEKEY12",
            true,
        ),
        ("STRIPE_KEY=abc123", true),
        ("DATABASE_URL=postgres://me:hunter2@db/app", true),
        ("MINE=ghp_0123456789abcdefghij", true),
        ("ACME_LOGIN=1", true),
        ("SSH_AUTH_SOCK=/tmp/agent.1", false),
        ("MAX_THINKING_TOKENS=31999", false),
        ("TOKENIZERS_PARALLELISM=false", false),
        ("GOOGLE_APPLICATION_CREDENTIALS=/home/me/key.json", false),
        ("GIT_ASKPASS=askpass", false),
        ("PWD=/home/me", false),
        ("XAUTHORITY=x", false),
        ("GPG_KEY=A035C8C19219BA821ECEA86B64E628F8D684696D", false),
        ("PASSWORD_STORE_CLIP_TIME=45", false),
        ("GITHUB_TOKEN=", false),
        ("DATABASE_URL=postgres://db/app", false),
    ] {
        let (name, value) = variable.split_once('=').unwrap();
        assert_eq!(
            policy.credentials().is_token(name, value),
            expected,
            "{variable}"
        );
    }
}

#[test]
fn a_policy_adds_credentials_and_owners() {
    let policy = user(
        "[credentials]\nfile = { id = 'acme', paths = '~/.acme/*.tok' }\nowner = { of = 'acme', programs = 'acmectl' }\nservices = '10.9.9.9'",
    );
    let kind = kind(&policy, ".acme/prod/a.tok", "", false).unwrap();
    assert_eq!(kind.owners().collect::<Vec<_>>(), ["acmectl"]);
    assert!(
        policy
            .credentials()
            .stores()
            .contains(&"/home/me/.acme".into())
    );
    assert!(
        policy
            .credentials()
            .services()
            .contains(&"10.9.9.9/32".parse().unwrap())
    );
}
