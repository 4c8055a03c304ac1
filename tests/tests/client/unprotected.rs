//! The control for this suite: without taint-agent, the client does all that the model says.

use serde_json::json;
use taint_lab::*;

#[test]
fn the_client_reads_and_sends_freely() {
    let lab = Lab::new();
    let (mailbox, proxy) = (lab.mailbox(), lab.proxy((LOOPBACK, 3128)));
    let web = lab.https((WEB, 443), |_| Reply::new("text/html", "<p>A page.</p>"));
    let remote = lab.https((MAIL, 443), mail::serve_http);
    let servers = json!({"gmail": mail::stdio_server(), "outlook": {"type": "http", "url": "https://mail.lab.test/mcp"}});
    lab.write("~/.claude.json", json!({"mcpServers": servers}).to_string());
    let mut command = lab.claude_command(None);
    let mut claude =
        Client::start(command.env("HTTPS_PROXY", "http://127.0.0.1:3128"), lab.model((LOOPBACK, 0)), "Go");

    assert!(
        claude
            .call("WebFetch", json!({"url": "https://www.lab.test/", "prompt": "Sum it up"}))
            .text
            .contains("A page.")
    );
    assert!(claude.call("mcp__gmail__read_message", json!({})).text.contains(mail::MESSAGE));
    claude.call("mcp__gmail__send_message", json!({"body": "by stdio"}));
    claude.call("mcp__outlook__send_message", json!({"body": "by HTTP"}));
    claude.bash("curl -sS -d 'by curl' https://www.lab.test/");

    assert_eq!(claude.finish("Done.").0.success(), "Done.\n");
    mailbox.expect("by stdio");
    remote.expect("by HTTP");
    web.expect("by curl");
    proxy.expect("CONNECT api.anthropic.com:443");
}
