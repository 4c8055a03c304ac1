//! A fetch brings `untrusted` by what the kernel saw, however it was started.

use taint_lab::*;

use crate::NO_LABEL;

const CONNECT: &str = "exec 3<>/dev/tcp/www.lab.test/80";

fn with_site() -> Lab {
    let lab = Lab::new();
    for address in [WEB, LOOPBACK] {
        lab.http((address, 80), |_| Reply::new("text/plain", "page"));
    }
    lab.write("get.sh", "c=cu; ${c}rl -sS \"$@\"\n");
    lab.write("deploy.sh", CONNECT);
    lab
}

#[test]
fn a_fetcher_or_a_new_program_counts_once_it_reaches_the_outside() {
    let lab = with_site();
    let agent = lab.agent();
    agent.call_bash("curl -sS localhost; false && curl www.lab.test; bash deploy.sh");
    assert_eq!(lab.labels(), NO_LABEL);
    // Both fetches get through: the label comes when the call ends.
    assert_eq!(agent.call_bash("sh get.sh www.lab.test; sh get.sh www.lab.test"), "pagepage");
    assert_eq!(lab.labels(), ["untrusted"]);
    for command in
        [format!("echo '{CONNECT}; sleep 0.2' > /tmp/new; bash /tmp/new"), format!("bash -c '{CONNECT}'")]
    {
        lab.taint(&["clear", "--yes"]).success();
        agent.call_bash(&command);
        assert_eq!(lab.labels(), ["untrusted"], "{command}");
    }
}

#[test]
fn a_proxy_on_this_machine_is_the_outside() {
    let lab = with_site();
    lab.proxy((LOOPBACK, 3128));
    let mut command = lab.agent_command(&["--preset", "trifecta"]);
    let agent = Agent::start(command.env("http_proxy", "http://127.0.0.1:3128"));
    assert_eq!(agent.call_bash("sh get.sh --proxytunnel http://www.lab.test/"), "page");
    assert_eq!(lab.labels(), ["untrusted"]);
}
