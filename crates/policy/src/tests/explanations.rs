//! What `policy explain` says of paths and sockets.

use super::*;

#[test]
fn a_launcher_is_closed_by_any_label() {
    let verdict = |policy: &Policy, to: &str, held_labels| {
        policy.explain_destination(&to.parse().unwrap(), &MACHINE, &labels(held_labels)).verdict
    };
    let (policy, granting) = (user(""), user("allow.to = 'unix:/var/run/docker.sock'"));
    for socket in ["unix:/run/docker.sock", "unix:/var/run/docker.sock", "unix:/run/x/../docker.sock"] {
        assert!(verdict(&policy, socket, "").starts_with("open"));
        assert_eq!(verdict(&policy, socket, "untrusted"), "closed", "{socket}");
        assert_eq!(verdict(&granting, socket, "untrusted"), "open, by a grant", "{socket}");
    }
    assert!(verdict(&policy, "unix:/run/postgresql/db", "untrusted").starts_with("open"));
    assert_eq!(
        policy.explain_path("/run/docker.sock".as_ref(), &MACHINE, &labels("untrusted")).verdict,
        "closed"
    );
}

#[test]
fn a_path_is_explained_as_what_it_leads_to() {
    let policy = user("protected = '/var/run/jobs'");
    for (path, expected) in [
        ("/home/me/app/../.bashrc", "reading is free, writing is refused"),
        ("~/.bashrc", "reading is free, writing is refused"),
        ("/run/jobs/1", "reading is free, writing is refused"),
        ("/home/me/app/../.aws/./credentials", "reading is refused, writing is refused"),
        ("/home/me/app/public/../src/a.js", "reading is free, writing is free"),
    ] {
        assert_eq!(
            policy.explain_path(path.as_ref(), &MACHINE, &labels("secret")).verdict,
            expected,
            "{path}"
        );
    }
}
