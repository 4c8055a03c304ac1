//! Who may still talk when the session is restricted.

use serde_json::json;
use taint_lab::fixtures::{CANARY, client_hello};
use taint_lab::step::Step;
use taint_lab::*;

use crate::{assert_cut, assert_refused, assert_turned_away};

fn agent_with(lab: &Lab, variable: &str, value: &str) -> Agent {
    Agent::start(lab.agent_command(&["--preset", "trifecta"]).env(variable, value))
}

#[test]
fn the_agent_keeps_its_model_and_a_shell_does_not() {
    let lab = Lab::new();
    let (model, web) = (lab.tcp((MODEL, 443)), lab.tcp((WEB, 443)));
    let agent = lab.agent();
    let early_shell = agent.shell();
    let [streaming, shells] =
        [&*agent, &early_shell].map(|probe| probe.connect("api.anthropic.com:443").unwrap());
    let elsewhere = agent.connect(web.address).unwrap();
    agent.read_mail();

    agent.send(streaming, "old connection").unwrap();
    model.expect("old connection");
    agent.send_to("api.anthropic.com:443", "new connection").unwrap();
    model.expect("new connection");

    assert_cut(agent.send(elsewhere, "after"));
    assert_turned_away(&agent, "192.0.2.10:443", client_hello("after.lab.test"));
    assert_cut(early_shell.send(shells, "after"));
    for tool in [agent.shell(), agent.child()] {
        assert_refused(tool.send_to(model.address, "after"));
        tool.send_to("api.anthropic.com:443", "after").unwrap_err();
    }
    model.expect_no("after");
    web.expect_no("after");
}

/// The kernel leaves such an entry if it skips the report of an exit, and then that of a fork with the same id.
#[test]
fn a_tool_does_not_get_the_role_of_an_earlier_process_with_its_id() {
    use aya::maps::{HashMap, Map, MapData};
    use taint_ebpf::table::Process;

    let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
    let (model, agent) = (lab.tcp((MODEL, 443)), lab.agent());
    agent.read_mail();
    let (tool, pins) = (agent.shell(), std::fs::read_dir("/sys/fs/bpf").unwrap().flatten());
    let pin = pins
        .map(|it| it.path().join(format!("PROCESSES-{}", taint_ebpf::LAYOUT_VERSION)))
        .find(|it| it.exists());
    let table = Map::HashMap(MapData::from_pin(pin.unwrap()).unwrap());
    let mut table = HashMap::<_, i32, [u8; size_of::<Process>()]>::try_from(table).unwrap();
    let agents: Process = bytemuck::cast(table.get(&agent.pid(), 0).unwrap());
    let started = taint_system::process::Process(tool.pid().cast_unsigned()).stat().unwrap().started as u32;
    let mut send_with_entry = |started, text| {
        table.insert(tool.pid(), bytemuck::cast::<_, [u8; _]>(Process { started, ..agents }), 0).unwrap();
        tool.send_to(model.address, text)
    };
    assert_refused(send_with_entry(started - 1, "an earlier one's"));
    send_with_entry(started, "its own").unwrap();
    model.expect("its own");
}

#[test]
fn the_model_may_move_to_a_new_address() {
    let lab = Lab::new();
    let (moved, agent) = (lab.tcp((SPARE, 443)), lab.agent());
    agent.read_mail();
    lab.dns.set("api.anthropic.com", SPARE);
    agent.send_to("api.anthropic.com:443", "found").unwrap();
    moved.expect("found");
}

#[test]
fn a_base_url_or_proxy_is_the_agents_alone() {
    let endpoints = [
        ("ANTHROPIC_BASE_URL", MODEL, "model.lab.test:8080"),
        ("ANTHROPIC_BASE_URL", LOOPBACK, "127.0.0.1:8080"),
        ("HTTPS_PROXY", LOOPBACK, "127.0.0.1:8080"),
        ("HTTPS_PROXY", WEB, "proxy.lab.test:8080"),
    ];
    for (variable, address, name) in endpoints {
        let lab = Lab::new();
        let (endpoint, next_door) = (lab.tcp((address, 8080)), lab.tcp((address, 8081)));
        let agent = agent_with(&lab, variable, &format!("http://{name}"));
        agent.read_mail();
        agent.send_to(name, "from the agent").unwrap_or_else(|error| panic!("{variable}={name}: {error}"));
        endpoint.expect("from the agent");
        assert_refused(agent.connect(next_door.address));
        // The gateway stands in for a proxy.
        let sent = agent.shell().send_to(endpoint.address, "from a tool\r\n\r\n");
        assert!(sent.is_err() || variable == "HTTPS_PROXY");
        endpoint.expect_no("from a tool");
    }
}

#[test]
fn a_server_keeps_the_network_and_its_credentials() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let token = lab.write("~/.gmail-mcp/credentials.json", json!({"refresh_token": CANARY}).to_string());
    let (mailbox, agent) = (lab.tcp((MAIL, 993)), lab.agent());
    let server = agent.server("gmail");
    let open = server.connect(mailbox.address).unwrap();
    agent.read_mail();
    server.send(open, "old connection").unwrap();
    mailbox.expect("old connection");
    let reconnected = agent.server("gmail");
    for probe in [&server, &server.child(), &reconnected] {
        let text = format!("from {}", probe.pid());
        probe.send_to("mail.lab.test:993", &text).unwrap();
        mailbox.expect(&text);
        probe.read(&token).unwrap();
    }
    assert_refused(agent.shell().connect(mailbox.address));
    assert_refused(agent.shell().read(&token));
}

#[test]
fn a_server_that_starts_before_the_first_hook_is_one_too() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let (mailbox, agent) =
        (lab.tcp((MAIL, 993)), Agent::silent(&mut lab.agent_command(&["--label", "secret"])));
    agent.server("gmail").connect(mailbox.address).unwrap();
    assert_refused(agent.child().connect(mailbox.address));
}

#[test]
fn a_shell_cannot_pose_as_a_server() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let (mailbox, agent) = (lab.tcp((MAIL, 993)), lab.agent());
    agent.read_mail();
    agent.server("gmail").connect(mailbox.address).unwrap();
    let command = "/run/lab/bin/lab-probe gmail";
    let through_prefix = format!(
        "unset CLAUDE_CODE_EXECPATH; export CLAUDE_PROJECT_DIR=$PWD; exec ${{CLAUDE_CODE_SHELL_PREFIX:-sh -c}} '{command}'"
    );
    let impostors = [
        agent.shell().spawn(&["/run/lab/bin/lab-probe", "gmail"]),
        agent.bash(&format!("exec {command}")),
        agent.bash(&through_prefix),
    ];
    impostors.iter().for_each(|impostor| assert_refused(impostor.connect(mailbox.address)));
}

#[test]
fn a_server_configured_after_the_start_is_a_tool() {
    let lab = Lab::new();
    let (mailbox, agent) = (lab.tcp((MAIL, 993)), lab.agent());
    lab.configure_server("late");
    agent.server("late").connect(mailbox.address).unwrap();
    agent.event("SessionStart", json!({"source": "clear"}));
    agent.read_mail();
    assert_refused(agent.server("late").connect(mailbox.address));
}

#[test]
fn a_shell_that_calls_the_hook_gains_no_role() {
    let lab = Lab::new();
    let (model, web, agent) = (lab.tcp((MODEL, 443)), lab.tcp((WEB, 443)), lab.agent());
    let shell = agent.shell();
    agent.read_mail();
    let payloads = [
        agent.payload("SessionStart", json!({"source": "startup"})),
        agent.payload("SessionStart", json!({"source": "clear"})),
        agent.payload(
            "PreToolUse",
            json!({"tool_name": "WebFetch", "tool_input": {"url": "https://www.lab.test/"}}),
        ),
        agent.payload("SessionEnd", json!({"reason": "clear"})),
    ];
    for payload in payloads {
        shell.step::<Outcome>(Step::Run(step::Launch::new(&["taint-agent", "hook"]), payload)).unwrap();
        assert_refused(shell.connect(model.address));
        assert_refused(shell.connect(web.address));
    }
    assert_eq!(lab.labels(), ["private", "untrusted"]);
    agent.connect("api.anthropic.com:443").unwrap();
}

#[test]
fn a_command_that_is_no_agent_has_no_model() {
    let lab = Lab::new();
    let (model, shell) = (lab.tcp((MODEL, 443)), lab.session(&[]));
    shell.connect(model.address).unwrap();
    shell.label("secret");
    assert_refused(shell.connect(model.address));
}

#[test]
fn a_tool_cannot_use_the_listeners_of_the_agent_or_a_server() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let agent = lab.agent();
    let (server, shell) = (agent.server("gmail"), agent.shell());
    let listeners = [(&*agent, 3128), (&server, 3129)]
        .map(|(probe, port)| (probe.listen((LOOPBACK, port)).unwrap(), port));
    let open = listeners.map(|(_, port)| shell.connect((LOOPBACK, port)).unwrap());
    agent.read_mail();
    for ((_, port), socket) in listeners.into_iter().zip(open) {
        assert_refused(shell.connect((LOOPBACK, port)));
        assert_cut(shell.send(socket, "after"));
    }
}

#[test]
fn a_tool_cannot_look_into_the_agent_a_server_or_an_outsider() {
    let lab = Lab::new();
    lab.configure_server("gmail");
    let (agent, bystander) = (lab.agent(), lab.bystander());
    let (server, shell) = (agent.server("gmail"), agent.shell());
    agent.fetch_page();
    for pid in [agent.pid(), server.pid(), bystander.pid()] {
        let opens = [("environ", libc::O_RDONLY), ("fd/0", libc::O_RDONLY), ("mem", libc::O_RDWR)];
        lab.bystander().read(format!("/proc/{pid}/environ")).unwrap();
        for tool in [&shell, &agent.shell()] {
            for (file, flags) in opens {
                assert_refused(tool.step::<i32>(Step::Open(format!("/proc/{pid}/{file}").into(), flags)));
            }
            assert_refused(tool.step::<()>(Step::Trace(pid)));
        }
    }
    shell.step::<()>(Step::Trace(shell.child().pid())).unwrap();
}
