//! Which files and variables are credentials.

use std::path::Path;

use super::*;

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMIIE\n";
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIE\n";

pub fn kind(policy: &Policy, path: &str, content: &str, tracked: bool) -> Option<Kind> {
    let candidate = policy.credentials().candidate(&Path::new(HOME).join(path))?;
    candidate.settle(if candidate.needs_content() { content.as_bytes() } else { b"" }, tracked)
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
        (".npmrc", "//registry.npmjs.org/:_authToken=abc123", false, "npm"),
        (".docker/config.json", r#"{"auths":{"a.test":{"auth":"bWU6cHc="}}}"#, false, "docker"),
        (".kube/config", "users:\n- user:\n    client-key-data: LS0t", false, "kubernetes"),
        ("app/.env", "", false, "dotenv"),
        ("app/api/.env.production.local", "", false, "dotenv"),
        ("app/.env", "DATABASE_URL=postgres://me:hunter2@db/app", true, "dotenv"),
        ("app/terraform.tfvars", "", false, "terraform"),
        ("app/secrets.yaml", "db:\r\n  password: \"hunter2\"\r\n", false, "secrets-file"),
        ("app/k8s/db-secret.yaml", "kind: Secret\ndata:\n  url: aGk=", true, "secrets-file"),
        ("app/tests/fresh.pem", KEY, false, "private-key"),
        ("app/deploy/example.com.key", KEY, true, "private-key"),
    ] {
        assert_eq!(kind(&policy, path, content, tracked).as_ref().map(Kind::id), Some(id), "{path}");
    }
    assert!(policy.credentials().stores().contains(&"/home/me/.ssh".into()));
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
        (".docker/config.json", r#"{"auths": {}, "credsStore": "desktop"}"#, false),
        ("app/.env.example", "API_KEY=abc123", false),
        ("app/.env.local.sample", "API_KEY=abc123", false),
        ("app/.env.d.ts", "API_KEY: string", false),
        ("app/.env.development", "PORT=3000\nAPI_KEY=", true),
        ("app/src/credentials.rs", KEY, false),
        ("app/cacert.pem", CERTIFICATE, false),
        ("app/tests/fixtures/server.key", KEY, true),
        ("app/secrets.yaml", "password: ENC[AES256_GCM,data:aa]", true),
        ("app/templates/secret.yaml", "kind: Secret\ndata:\n  password: {{ .Values.pw }}", true),
    ] {
        assert_eq!(kind(&policy, path, content, tracked), None, "{path}");
    }
    let skips = |folder: &str| policy.credentials().skips(folder.as_ref());
    assert!(skips("/home/me/app/node_modules") && skips("/home/me/.cache") && !skips("/home/me/app/src"));
}

#[test]
fn tokens_are_told_from_settings() {
    let policy = user("credentials.variables = 'ACME_*'");
    for (variable, expected) in [
        ("GITHUB_TOKEN=abc123", true),
        ("PGPASSWORD=hunter2", true),
        ("AWS_SECRET_ACCESS_KEY=/JalrXUtnFEMIK7MDENGbPxRfiCYEXAMPLEKEY12", true),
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
        assert_eq!(policy.credentials().is_token(name, value), expected, "{variable}");
    }
}

#[test]
fn a_policy_adds_credentials_and_owners() {
    let policy = user(
        "[credentials]\nfile = { id = 'acme', paths = '~/.acme/*.tok' }\nowner = { of = 'acme', programs = 'acmectl' }\nservices = '10.9.9.9'",
    );
    let kind = kind(&policy, ".acme/prod/a.tok", "", false).unwrap();
    assert_eq!(kind.owners().collect::<Vec<_>>(), ["acmectl"]);
    assert!(policy.credentials().stores().contains(&"/home/me/.acme".into()));
    assert!(policy.credentials().services().contains(&"10.9.9.9/32".parse().unwrap()));
}
