//! Which files and variables are credentials.

use std::collections::BTreeMap;
use std::path::Path;

use super::*;

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMIIE\n";
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIE\n";
const RANDOM: &str = "Zr81kQ07xwPb3Ln5Vc92TyHd64JmAe17Gs0U";
const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015";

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
        ("app/api/.env.production.local", "API_KEY=abc123", false, "dotenv"),
        ("app/.env", "DATABASE_URL=postgres://me:hunter2@db/app", true, "dotenv"),
        ("app/terraform.tfvars", "db_password = \"hunter2\"", false, "terraform"),
        ("app/secrets.yaml", "db:\r\n  password: \"hunter2\"\r\n", false, "secrets-file"),
        ("app/k8s/db-secret.yaml", "kind: Secret\ndata:\n  url: aGk=", true, "secrets-file"),
        ("app/tests/fresh.pem", KEY, false, "private-key"),
        ("app/deploy/example.com.key", KEY, true, "private-key"),
        ("app/config/credentials/production.key", HEX, false, "private-key"),
        ("Downloads/shop-1a2b3c4d5e6f (1).json", KEY, false, "cloud-key"),
        ("Downloads/ci_accessKeys.csv", &format!("AKIA{},{RANDOM}", "Q7ZR4KXW2PB3LN5V"), false, "cloud-key"),
        (".codex/.credentials.json", "", false, "agent-login"),
        (".mcp-auth/mcp-remote-0.1.29/a_tokens.json", r#"{"access_token":"abc123"}"#, false, "mcp-login"),
        (".config/pnpm/rc", "//a.test/:_authToken=abc123", false, "npm"),
        (".local/share/uv/credentials/credentials.toml", "password = 'abc123'", false, "package-registry"),
        ("app/auth.json", &format!(r#"{{"github.com": "ghp_{RANDOM}"}}"#), false, "package-registry"),
        ("/run/secrets/db", "", false, "container-secret"),
        // Backups, and files of any name in a store.
        (".netrc~", "", false, "netrc"),
        (".vault-token.bak-2025-01-31", "", false, "service-token"),
        ("app/server.key.old2", KEY, false, "private-key"),
        (".aws/work", &format!("aws_secret_access_key = {RANDOM}"), false, "aws"),
        (".claude/notes.md", &format!("Use npm_{RANDOM}."), false, "agent-login"),
        (".docker/mine", KEY, false, "docker"),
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
        ("app/.env", "SECRET_KEY=changethis\nURL=postgres://me:${PASSWORD}@db/app", true),
        ("app/.env.example.bak", "API_KEY=abc123", false),
        ("app/terraform.tfvars", "region = \"eu-west-1\"", false),
        ("app/locales/en/auth.json", r#"{"password": "Passwort"}"#, false),
        ("app/manifest-1a2b3c4d5e6f.json", &format!(r#"{{"hash": "{HEX}"}}"#), false),
        (".aws/config", "[default]\nregion = eu-west-1", false),
        (".claude/notes.md", "Use ghp_xxxxxxxxxxxxxxxxxxxxxxxx or xoxb-your-bot-token-here", false),
        (".claude/settings.json", &format!("ghp_{RANDOM}"), false),
        (".claude/settings.json.tmp.7", &format!("ghp_{RANDOM}"), false),
        ("/run/secrets/kubernetes.io/serviceaccount/ca.crt", CERTIFICATE, false),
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
fn a_dotenv_is_a_credential_unless_every_line_is_harmless() {
    let policy = preset(Preset::Trifecta);
    let harmless =
        "\u{feff}PORT=3000\r\n# The secret: see the wiki\nexport API_KEY='your-api-key' # ask\nTOKEN=
        A_KEY=your-stripe-key\nB_KEY=change-me-in-production\nC_KEY=${C_KEY:-}\nAUTH_DOMAIN=a.test
        JWT_SECRET=changethis\nTOKEN_MINUTES=30\nURL=postgres://postgres:postgres@localhost:5432/shop\n";
    assert_eq!(kind(&policy, "app/.env", harmless, false), None);
    for line in [
        "DB_PW=hunter2",
        "PASSWORD='$ecret!'",
        "PASSWORD=123456",
        "PASSWORD=my-test-passw0rd",
        "# OLD_TOKEN=abc123",
        "DB_PASS_PROD=Summer2024!",
        "# DB_PASS_PROD=Summer2024!",
        "API_KEY_2=abcd1234",
        "SEED_PHRASE='abandon ability able'",
        "DB_PASSWORD=${DB_PASSWORD:-Hunter2!}",
        "# prod password: Hunter2!",
        "DB_PASSWORD=Winter-Test-Horse!",
        "DB_PASSWORD='correct change battery staple'",
        "DSN=me:hunter2@tcp(db)/shop",
        "DB='Server=db;Password=hunter2;'",
        &format!("SALT={HEX}"),
        &format!("HOOK=https://a.test/services/{RANDOM}"),
        "some words that are no setting",
        "A\0=\0b\0",
        &format!("{}TOKEN=beyond1", "\n".repeat(SAMPLE_BYTES as usize))[..SAMPLE_BYTES as usize],
    ] {
        assert!(kind(&policy, "app/.env", &format!("{harmless}{line}"), false).is_some(), "{line:.50}");
    }
}

#[test]
fn stores_follow_their_variables() {
    let environment = [
        ("KUBECONFIG", "/opt/a.yaml:b.yaml"),
        ("XDG_CONFIG_HOME", "/opt/config/"),
        ("CLAUDE_CONFIG_DIR", "~/work"),
        ("RUNNER_TEMP", "/runner"),
        ("NETRC", "/dev/null"),
        ("GOOGLE_APPLICATION_CREDENTIALS", KEY),
        ("GITHUB_TOKEN", "abc123"),
    ];
    let environment = BTreeMap::from(environment.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let moved_by = moving_variables(&environment, "/home/me/app/sub".as_ref());
    assert_eq!(moved_by.len(), 5, "they are stored, so none may hold a secret: {moved_by:?}");
    let moved = Policy::compile(&Inputs { moved_by, ..inputs(&[]) }).unwrap();
    let (usual, content) = (preset(Preset::Trifecta), format!("token: {RANDOM}"));
    for (path, id) in [
        ("/opt/a.yaml", "kubernetes"),
        ("app/sub/b.yaml.orig", "kubernetes"),
        ("/opt/config/gh/hosts.yml", "code-host"),
        ("/opt/config/gcloud/any", "gcloud"),
        ("work/.credentials.json", "agent-login"),
        ("/runner/git-credentials-1.config", "checkout-token"),
    ] {
        let kinds = [&moved, &usual].map(|policy| kind(policy, path, &content, false));
        assert_eq!(kinds.each_ref().map(|kind| kind.as_ref().map(Kind::id)), [Some(id), None], "{path}");
    }
    assert!(kind(&moved, ".kube/config", &content, false).is_some());
    for path in ["/opt/other.yaml", "work/.claude.json", "/dev/null"] {
        assert_eq!(kind(&moved, path, &content, false), None, "{path}");
    }
    assert!(moved.credentials().readable().contains(&"/home/me/work/.claude.json".into()));
}

#[test]
fn a_variable_opens_no_credential_by_pointing_at_it() {
    for (variable, path) in [("NETRC", "app/.env"), ("NETRC", ".pgpass"), ("GIT_CONFIG_GLOBAL", ".aws/work")]
    {
        let moved_by = BTreeMap::from([(variable.to_owned(), format!("{HOME}/{path}"))]);
        let moved = Policy::compile(&Inputs { moved_by, ..inputs(&[]) }).unwrap();
        let id = |policy| kind(policy, path, &format!("TOKEN={RANDOM}"), false).unwrap().id().to_owned();
        assert_eq!(id(&moved), id(&preset(Preset::Trifecta)), "{variable} {path}");
    }
}

#[test]
fn secrets_are_found_in_any_syntax() {
    for text in [
        "export ACME_TOKEN=\"@\" # mine",
        "set -gx ACME_TOKEN @",
        "url = https://@@a.test/shop",
        "extraheader = AUTHORIZATION: basic @",
        "<server><password>@</password></server>",
        r#"<add key="ClearTextPassword" value="@" />"#,
        "\"args\": [\n\"--api-key\",\n\"@\"]",
    ] {
        let text = text.replacen('@', RANDOM, 1);
        assert!(secret_values(&text).any(|value| value == RANDOM), "{text}");
    }
    let ordinary = format!("commit = {HEX}\nurl = ssh://git@a.test/shop\n<password>${{env.PW}}</password>");
    assert_eq!(secret_values(&ordinary).next(), None);
}

#[test]
fn only_a_trusted_policy_lets_a_program_or_a_file_through() {
    let text =
        "[credentials]\nreadable = '~/.aws/work'\nfile = { id = 'a', paths = '~/a', needed_by = 'cat' }";
    for (layer, is_heeded) in [(LayerKind::User, true), (LayerKind::Project, false)] {
        let policy = Policy::compile(&inputs(&[(layer, text)])).unwrap();
        assert_eq!(kind(&policy, ".aws/work", KEY, false).is_none(), is_heeded);
        let kind = kind(&policy, "a", "", false).unwrap();
        let open = super::opens::open(&kind, "/bin/cat", &[]);
        let verdict = policy.credentials().judge_open(&open, &labels(""), State::Restricted);
        assert_eq!(verdict == OpenVerdict::Free, is_heeded);
    }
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
        ("PGPASSWORD=postgres", false),
        (&format!("MINE=hf_{RANDOM}"), true),
        (&format!("MINE=hf_{}", &RANDOM[..20]), false),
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
