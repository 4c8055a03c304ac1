//! How destinations are written, and what each covers.
use super::*;

#[test]
fn destinations_are_normalised_and_read_back() {
    for (written, normal) in [
        (" Example.COM. ", "example.com"),
        ("*.Example.com:443", "*.example.com:443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("localhost:5432", "localhost:5432"),
        ("10.1.2.3/8:5432", "10.0.0.0/8:5432"),
        ("::1", "::1"),
        ("[::1]:80", "[::1]:80"),
        ("[fd00::/8]:22", "[fd00::/8]:22"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
        ("unix:///run/docker.sock", "unix:/run/docker.sock"),
        ("file:~/a b/.env", "file:~/a b/.env"),
        ("listen:3000", "listen:3000"),
    ] {
        let destination: Destination = written.parse().unwrap();
        assert_eq!(destination.to_string(), normal);
        assert_eq!(normal.parse::<Destination>().unwrap(), destination);
    }
}

#[test]
fn doubtful_destinations_are_refused() {
    for written in
        ["", "*", "a.*.com", "a b", "a:0", "a:70000", "file:", "1.2.3", "10.0.0.0/33", "a.com/x", "a..com"]
    {
        assert!(written.parse::<Destination>().is_err(), "{written}");
    }
    let error = "https://me:hunter2@Example.com:8443/x?q".parse::<Destination>().unwrap_err();
    assert_eq!(error.to_string(), "a grant opens a whole host, not a URL: write `example.com:8443`");
}

#[test]
fn a_wildcard_covers_only_names_below_it() {
    let pattern: HostPattern = "*.example.com".parse().unwrap();
    assert!(pattern.matches("a.b.EXAMPLE.com."));
    for host in ["example.com", "badexample.com", "a.example.com.evil.test"] {
        assert!(!pattern.matches(host), "{host}");
    }
}

#[test]
fn grants_depend_on_labels_and_project() {
    let policy = user(
        r#"allow = [
            { to = "a.test", only_labels = "untrusted" },
            { to = ["file:.env", "unix:~/db.sock", "unix:@bus"], project = "~/app" },
            { to = "b.test", project = "~/ap" },
        ]"#,
    );
    let grants =
        |held_labels| policy.grants(&labels(held_labels)).iter().map(ToString::to_string).collect::<Vec<_>>();
    let always = ["file:/home/me/app/.env", "unix:/home/me/db.sock", "unix:@bus"];
    assert_eq!(grants("untrusted"), [&["a.test"][..], &always].concat());
    assert_eq!(grants("untrusted private"), always);
}

#[test]
fn a_granted_host_can_be_fetched() {
    let policy = user("allow = { to = 'docs.test:443' }");
    let fetch = |url| action(&policy, "secret untrusted", "WebFetch", &serde_json::json!({ "url": url }));
    assert_eq!(fetch("https://docs.test/a"), Action::Allow);
    for url in ["http://docs.test/", "https://docs.test@evil.test/", "https://evil.test/docs.test"] {
        assert_eq!(fetch(url), Action::Deny, "{url}");
    }
}

#[test]
fn a_grant_for_a_service_opens_that_act_alone() {
    let policy = compiled(&[(LayerKind::User, "[[allow]]\nto = ['package:*', 'origin:pr']")]);
    let verdict =
        |to: &str| policy.explain_destination(&to.parse().unwrap(), &MACHINE, &labels("secret")).verdict;
    assert_eq!(["package:@acme/leaf", "origin:pr"].map(verdict), ["open, by a grant"; 2]);
    assert_eq!(["origin:push", "registry.npmjs.org:443"].map(verdict), ["closed"; 2]);
    assert!(
        ["origin:merge", "package:", "package:left-pad@1"]
            .iter()
            .all(|text| text.parse::<Destination>().is_err())
    );
}
