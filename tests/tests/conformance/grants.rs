//! Who can open what, and for how long.

use std::fs;

use taint_lab::step::Step;
use taint_lab::*;

use crate::listeners::visit;
use crate::{assert_cut, assert_refused};

const RESTRICTED: &[&str] = &["--label", "secret"];

#[test]
fn an_address_opens_only_what_it_names() {
    let lab = Lab::new();
    let [web, web_v6, spare, database, other_port] =
        [(WEB, 4000), (WEB_V6, 4000), (SPARE, 4000), (LOOPBACK, 5432), (WEB, 4001)]
            .map(|address| lab.tcp(address));
    let grants = ["--allow", "192.0.2.10:4000", "--allow", "2001:db8::/64", "--allow", "localhost:5432"];
    let shell = lab.session(&[RESTRICTED, &grants].concat());
    for server in [&web, &web_v6, &database] {
        shell.send_to(server.address, "granted").unwrap();
        server.expect("granted");
    }
    for address in [spare.address, other_port.address, lab.tcp((LOOPBACK, 3128)).address] {
        assert_refused(shell.connect(address));
    }
}

#[test]
fn a_granted_connection_outlives_the_label() {
    let lab = Lab::new();
    let (database, shell) = (lab.tcp((LOOPBACK, 5432)), lab.session(&["--allow", "127.0.0.1:5432"]));
    let socket = shell.connect(database.address).unwrap();
    shell.label("secret");
    shell.send(socket, "query").unwrap();
    database.expect("query");
}

#[test]
fn a_socket_a_file_and_a_listener_can_be_granted() {
    let lab = Lab::new();
    let (docker, key, aws) = (lab.unix("/run/docker.sock"), lab.ssh_key(), lab.aws_credentials());
    let shell = lab.session(RESTRICTED);
    let (listener, address) = (shell.listen((LOOPBACK, 3000)).unwrap(), (LOOPBACK, 3000).into());
    assert_refused(shell.connect("/run/docker.sock"));
    assert_refused(shell.read(&key));
    assert_eq!(visit(&lab, &shell, listener, address), "");
    for grant in ["unix:/run/docker.sock", "file:/home/lab/.ssh/id_ed25519", "listen:3000"] {
        lab.taint(&["allow", grant]).success();
    }
    shell.send_to("/run/docker.sock", "granted").unwrap();
    docker.expect("granted");
    shell.read(key).unwrap();
    assert_eq!(visit(&lab, &shell, listener, address), "page");
    assert_refused(shell.read(aws));
    assert_eq!(lab.log().iter().filter(|record| record["event"] == "grant").count(), 3);
}

#[test]
fn a_grant_is_for_one_session_and_comes_only_from_outside() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(RESTRICTED));
    let id = lab.status()["id"].to_string().replace('"', "");
    let neighbour = lab.session(RESTRICTED);
    let allow = ["taint-agent", "allow", "192.0.2.10", "--session", &id];
    shell.run(&allow).failure();
    shell.run(&[&allow[..], &["--always"]].concat()).failure();
    neighbour.run(&allow).failure();
    assert_refused(shell.connect(server.address));
    lab.taint(&allow[1..]).success();
    shell.connect(server.address).unwrap();
    assert_refused(neighbour.connect(server.address));
}

#[test]
fn a_grant_that_ends_cuts_its_connections() {
    let lab = Lab::new();
    let (by_address, by_name) = (lab.tcp((SPARE, 4000)), lab.tcp((WEB, 4000)));
    let shell = lab.session(RESTRICTED);
    let sockets =
        [("db.lab.test:4000", &by_name), ("192.0.2.13:4000", &by_address)].map(|(grant, server)| {
            lab.taint(&["allow", grant, "--for", "3s"]).success();
            let socket = shell.connect(grant).unwrap();
            shell.send(socket, "in time\n").unwrap();
            server.expect("in time");
            socket
        });
    wait_until("the grants to end", || shell.connect(by_address.address).is_err());
    // New connections are refused a moment before the old ones are cut. This answer comes after both.
    lab.status();
    for socket in sockets {
        // Through the gateway, the first write may still be taken before the reset arrives.
        let cut = wait_for("the cut", || shell.send(socket, "late").err());
        assert_cut(Err(cut));
    }
    by_name.expect_no("late");
    by_address.expect_no("late");
}

#[test]
fn always_is_kept_in_the_users_policy_for_this_project() {
    let lab = Lab::new();
    let policy = lab.write("~/.config/taint-agent/policy.toml", "# My own notes.\n");
    lab.write("~/elsewhere/README", "");
    let (database, shell) = (lab.tcp((LOOPBACK, 5432)), lab.session(RESTRICTED));
    let workspace = lab.sh("find . | sort");
    lab.taint(&["allow", "localhost:5432", "--always"]).success();
    shell.connect(database.address).unwrap();
    lab.session(RESTRICTED).connect(database.address).unwrap();
    let elsewhere = Probe::start(lab.run(RESTRICTED, &["lab-probe"]).current_dir("../elsewhere"));
    assert_refused(elsewhere.connect(database.address));
    shell.end();
    lab.taint(&["allow", "localhost:5432", "--always"]).success();
    assert_refused(elsewhere.connect(database.address));
    assert!(fs::read_to_string(policy).unwrap().starts_with("# My own notes.\n"));
    assert_eq!(lab.sh("find . | sort"), workspace);
}

#[test]
fn a_policy_can_grant_for_certain_labels_only() {
    let lab = Lab::new();
    lab.write(
        "~/.config/taint-agent/policy.toml",
        "[[allow]]\nto = \"192.0.2.10:4000\"\nonly_labels = \"untrusted\"\n",
    );
    let (server, shell) =
        (lab.tcp((WEB, 4000)), lab.session(&["--preset", "strict", "--label", "untrusted"]));
    let socket = shell.connect(server.address).unwrap();
    shell.label("private");
    assert_cut(shell.send(socket, "after"));
    assert_refused(shell.connect(server.address));
}

#[test]
fn a_label_closes_the_gateway_before_it_is_acknowledged() {
    let lab = Lab::new();
    lab.write(
        "~/.config/taint-agent/policy.toml",
        "[[allow]]\nto = \"db.lab.test\"\nonly_labels = \"untrusted\"\n",
    );
    let (server, shell) =
        (lab.tcp((WEB, 4000)), lab.session(&["--preset", "strict", "--label", "untrusted"]));
    let daemon = shell.connect(lab.socket().as_str()).unwrap();
    for round in 0..crate::repetitions(40) {
        let socket = crate::open(&shell, "db.lab.test:4000", format!("round {round}\n")).unwrap();
        server.expect(&format!("round {round}"));
        let label = Step::Send(daemon, "{\"v\":1,\"op\":\"label\",\"labels\":[\"private\"]}\n".into());
        let steps = vec![label, Step::Receive(daemon), Step::Send(socket, "late".into())];
        shell.step::<Vec<step::Done>>(Step::Sequence(steps)).unwrap();
        lab.taint(&["clear", "private", "--yes"]).success();
    }
    server.expect_no("late");
}

#[test]
fn a_project_cannot_grant() {
    let lab = Lab::new();
    let server = lab.tcp((WEB, 4000));
    lab.write(".taint-agent.toml", "[[allow]]\nto = \"192.0.2.10:4000\"\n");
    let step = serde_json::to_string(&step::Step::Deliver(server.address.into(), "granted".into())).unwrap();
    assert!(lab.run(RESTRICTED, &["lab-probe"]).feed(&step).stderr.contains(".taint-agent.toml"));
    server.expect_no("granted");
    fs::rename(".taint-agent.toml", lab.write("~/.config/taint-agent/policy.toml", "")).unwrap();
    lab.run(RESTRICTED, &["lab-probe"]).feed(&step).success();
    server.expect("granted");
}

#[test]
fn last_shows_what_it_will_grant_and_asks() {
    let lab = Lab::new();
    let (server, shell) = (lab.tcp((WEB, 4000)), lab.session(RESTRICTED));
    assert_refused(shell.connect(server.address));
    lab.refusal(":4000");
    let declined = lab.command("taint-agent").args(["allow", "--last"]).answer("n");
    assert!(declined.stdout.contains("192.0.2.10:4000"), "{declined:?}");
    assert_refused(shell.connect(server.address));
    lab.command("taint-agent").args(["allow", "--last"]).answer("y").success();
    shell.connect(server.address).unwrap();
}

#[test]
fn why_gives_the_cause_and_the_command_that_allows_it() {
    let lab = Lab::new();
    let (database, agent) = (lab.tcp((LOOPBACK, 5432)), lab.agent());
    agent.read_mail();
    let shell = agent.shell();
    assert_refused(shell.connect(database.address));
    let told = agent.after("Bash", serde_json::json!({"command": "lab-probe"}), serde_json::json!({}));
    assert!(told.to_user.contains("taint-agent allow") && !told.to_user.contains("private"), "{told:?}");
    let why = lab.taint(&["why"]).success();
    for word in ["private", "untrusted", "mcp__gmail__read_message", "lab-probe", ":5432"] {
        assert!(why.contains(word), "no {word} in:\n{why}");
    }
    lab.sh(why[why.find("taint-agent allow").expect(&why)..].lines().next().unwrap());
    shell.connect(database.address).unwrap();
}

#[test]
fn a_bad_destination_is_an_error_that_names_it() {
    let lab = Lab::new();
    let _shell = lab.session(RESTRICTED);
    for destination in ["www.lab.test:99999", "listen:web", "192.0.2.0/40", "two words"] {
        assert!(lab.taint(&["allow", destination]).failure().contains(destination));
    }
}
