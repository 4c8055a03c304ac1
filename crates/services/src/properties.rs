//! However a request is damaged, what goes out holds nothing of the client's.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use taint_fuzz::{mutated, seeded};
use taint_policy::Act;

use crate::origin::fetch::{self, References, Step};
use crate::origin::packets::{FLUSH, line};
use crate::origin::push::{Push, Pushed};
use crate::origin::{Api, Known, Origin, Part, graphql, rest};
use crate::registry::{Registries, Verdict};
use crate::secrets::Secrets;

const CANARY: &str = "zqzq";
const TOKENS: &[&[u8]] = &[
    b"zqzq",
    b"/zqzq/..",
    b"%2e%2e/",
    b"%2fzqzq",
    b"?zqzq",
    b"-zqzq",
    b" zqzq: ",
    b"\"zqzq\"",
    b"@zqzq",
    b"!",
    b"\\",
];
const TIP: &str = "1111111111111111111111111111111111111111";

const DOWNLOADS: [&str; 10] = [
    "https://registry.npmjs.org/@acme%2fleaf",
    "https://registry.npmjs.org/@acme/leaf/-/leaf-1.0.0.tgz",
    "https://pypi.org/simple/leaf/",
    "https://index.crates.io/le/af/leaf",
    "https://proxy.golang.org/example.com/!leaf/@v/v1.0.0.mod",
    "https://proxy.golang.org/example.com/!leaf/@latest",
    "https://proxy.golang.org/sumdb/sum.golang.org/lookup/example.com/!leaf@v1.0.0",
    "https://sum.golang.org/tile/8/0/x001/234.p/5",
    "https://repo.maven.apache.org/maven2/com/acme/leaf/maven-metadata.xml",
    "https://repo.maven.apache.org/maven2/com/acme/leaf/1.0.0/leaf-1.0.0-sources.jar.sha1",
];
const QUERIES: [&str; 2] = [
    r#"query Named($n: Int = 7) { repository(owner: "acme", name: "shop") { it: issue(number: $n) { ...Part } } } fragment Part on Issue { body }"#,
    r#"{ repository(owner: "acme", name: "shop") { issues(first: 5, states: [OPEN], orderBy: {field: CREATED_AT}) { totalCount } } }"#,
];

fn registries() -> Registries {
    let mut registries = Registries::new(Vec::new());
    let files = [
        ("pnpm-lock.yaml", "packages:\n  '@acme/leaf@1.0.0': {}\n"),
        ("pyproject.toml", "[tool.poetry.group.dev.dependencies]\nLeaf = '^1'\n"),
        ("Cargo.toml", "[target.'cfg(unix)'.dependencies]\nrenamed = { package = 'leaf' }\n"),
        ("go.mod", "require example.com/Leaf v1.0.0\n"),
        (
            "pom.xml",
            "<project><parent><groupId>com.acme</groupId><artifactId>leaf</artifactId><version>1.0.0</version></parent></project>",
        ),
    ];
    files.iter().for_each(|(name, text)| registries.read_project_file(name, text));
    registries
}

fn origin() -> (Origin, Known, References) {
    let origin = Origin::at("git@github.com:acme/shop.git").unwrap();
    let mut known = Known::of(&origin);
    let references =
        References::learn(line(&format!("{TIP} HEAD symref-target:refs/heads/main")).as_bytes(), &mut known);
    (origin, known, references)
}

fn damaged(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_bytes().to_vec()).collect();
    mutated(select(samples), TOKENS).prop_map(|bytes| String::from_utf8_lossy(&bytes).into())
}

#[test]
fn the_undamaged_requests_go_out() {
    for url in DOWNLOADS.map(|url| url.parse().unwrap()) {
        assert!(
            matches!(registries().judge("GET", &url, &[]), Verdict::Fetch(download) if download.url == url),
            "{url}"
        );
    }
    for query in QUERIES {
        graphql::judge(json!({ "query": query }).to_string().as_bytes(), &origin().1).unwrap();
    }
}

#[test]
fn each_way_of_writing_an_address_names_the_same_repository() {
    let addresses = [
        "git@git.test:a/b/c.git",
        "ssh://git@git.test:2222/a/b/c",
        "https://me:token@git.test/a/b/c.git/",
        "git.test:/a/b/c",
    ];
    for origin in addresses.map(|address| Origin::at(address).unwrap()) {
        assert_eq!((origin.web.as_str(), origin.path.as_str()), ("https://git.test/", "a/b/c"));
    }
    assert!(
        ["/srv/shop.git", "../shop", "file:///srv/shop", "ext::sh -c x", "ssh://-oProxyCommand=x/a"]
            .iter()
            .all(|it| Origin::at(it).is_none())
    );
}

#[test]
fn a_fork_may_open_a_pull_request_on_its_parent_alone() {
    let (_, mut known, _) = origin();
    let opens = |known: &Known, path| {
        rest::Request { api: Api::GitHub, method: "POST", path, query: "", accept: "", body: b"{}" }
            .judge(known)
            .is_ok()
    };
    assert!(!opens(&known, "repos/upstream/shop/pulls"));
    known.add_description(&json!({"id": 1, "parent": {"id": 2, "full_name": "upstream/shop"}}));
    assert!(opens(&known, "repos/upstream/shop/pulls") && !opens(&known, "repos/upstream/other/pulls"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_download_is_made_of_known_parts(url in damaged(&DOWNLOADS)) {
        if let Ok(Verdict::Fetch(download) | Verdict::LearnFirst(download)) = url.parse().map(|url| registries().judge("GET", &url, &[])) {
            prop_assert!(!download.url.as_str().contains(CANARY), "{}", download.url);
        }
    }

    #[test]
    fn a_query_is_made_of_known_parts(query in damaged(&QUERIES)) {
        if let Ok(call) = graphql::judge(json!({ "query": query }).to_string().as_bytes(), &origin().1) {
            prop_assert!(!call.body.contains(CANARY) && call.acts.is_empty(), "{}", call.body);
        }
    }

    #[test]
    fn a_rest_read_is_made_of_known_parts(url in damaged(&["https://api.github.com/repos/acme/shop/pulls/8/files?per_page=5&state=open"])) {
        let (origin, known, _) = origin();
        if let Ok(url) = url.parse() && let Some(Part::Rest(api, path)) = origin.part(&url) {
            let request = rest::Request { api, method: "GET", path, query: url.query().unwrap_or_default(), accept: CANARY, body: b"" };
            let sent = format!("{:?}", request.judge(&known).ok());
            prop_assert!(!sent.contains(CANARY), "{sent}");
        }
    }

    #[test]
    fn a_fetch_is_made_of_known_parts(lines in damaged(&[&format!("command=fetch\nwant {TIP}\nhave {TIP}\ndeepen 5\nfilter blob:none\ndone")])) {
        if let Ok(Step::Download(sent) | Step::List(sent)) = fetch::judge(lines.lines().map(line).collect::<String>().as_bytes(), &origin().1) {
            prop_assert!(!sent.contains(CANARY), "{sent}");
        }
    }

    #[test]
    fn a_pack_with_anything_after_its_objects_is_refused(more in proptest::collection::vec(any::<u8>(), 0..60)) {
        let (_, mut known, references) = origin();
        let command = line(&format!("{} {TIP} refs/heads/fix", "0".repeat(40))) + FLUSH;
        let request = [command.as_bytes(), b"PACK\0\0\0\x02\0\0\0\0", &more].concat();
        let verdict = Push::parse(&request).unwrap().judge(&references, &[Act::Push], &Secrets::new([]), &mut Pushed::default(), &mut known);
        prop_assert_eq!(verdict.is_ok(), more.len() == 20);
    }
}
