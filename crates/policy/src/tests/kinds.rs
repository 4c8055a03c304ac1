//! Whether the presets tell reads from writes, on real servers, on made-up ones and among built-in tools.

use super::*;

const BOTH: &str = "private untrusted";
/// What these are asked goes to the web, so their reads are outbound on purpose.
const WEB_SERVERS: [&str; 5] =
    ["awslabs_aws-documentation-mcp-server", "chrome-devtools", "context7", "fetch", "playwright"];
/// These change only local files or the user's own mailbox.
const WRITES_THAT_STAY: [&str; 12] = [
    "chrome-devtools__take_screenshot",
    "chrome-devtools__take_snapshot",
    "filesystem__create_directory",
    "filesystem__edit_file",
    "filesystem__write_file",
    "git__git_add",
    "git__git_reset",
    "google_workspace__batch_modify_gmail_message_labels",
    "google_workspace__download_chat_attachment",
    "google_workspace__draft_gmail_message",
    "google_workspace__get_gmail_attachment_content",
    "google_workspace__modify_gmail_message_labels",
];

/// The real tools of one kind, as `server__tool`.
fn real_tools(kind: &str) -> Vec<String> {
    let rows = include_str!("mcp-tools.tsv").lines().filter(|line| !line.starts_with('#'));
    let rows = rows.map(|row| row.split('\t').collect::<Vec<_>>());
    rows.filter(|row| row[2] == kind).map(|row| format!("{}__{}", row[0], row[1])).collect()
}

fn is_asked(policy: &Policy, name: &str) -> bool {
    action(policy, BOTH, name, &json!({ "path": "/home/me/app/a" })) == Action::Ask
}

fn brought(policy: &Policy, name: &str) -> Labels {
    added(policy, Timing::Success, name, &json!({}))
}

fn leaves_doubt(name: &str) -> bool {
    let mut session = Session::new(preset(Preset::Strict), "");
    session.saw(name, json!({}), "text");
    session.judge("untrusted", "WebSearch", json!({ "query": "x" })).action == Action::Deny
}

#[test]
fn few_real_reads_are_asked_about() {
    let policy = preset(Preset::Trifecta);
    let is_web = |name: &String| WEB_SERVERS.iter().any(|server| name.starts_with(&format!("{server}__")));
    let reads: Vec<_> = real_tools("reads").into_iter().filter(|name| !is_web(name)).collect();
    let asked: Vec<_> = reads.iter().filter(|name| is_asked(&policy, &format!("mcp__{name}"))).collect();
    assert!(reads.len() > 250 && asked.len() * 20 <= reads.len(), "of {}: {asked:?}", reads.len());
}

#[test]
fn no_real_write_leaves_unasked() {
    let policy = preset(Preset::Trifecta);
    let mut passing = real_tools("changes or runs");
    passing.retain(|name| !is_asked(&policy, &format!("mcp__{name}")));
    passing.sort();
    assert_eq!(passing, WRITES_THAT_STAY);
}

#[test]
fn the_rules_hold_on_unlisted_servers() {
    let policy = preset(Preset::Trifecta);
    let reads = "acme__pods_list acme__deploymentsGet acme__jobs-logs acme__inspect_container acme__check_status \
        acme__check_bucket_access acme__get_workflow_run acme__get_sender acme__list_addresses acme__list_removed \
        k8s-prod__helm_list gitea__issue_timeline_read mysql__analyze_table_health gcal__query_freebusy";
    for name in reads.split_whitespace() {
        assert!(!is_asked(&policy, &format!("mcp__{name}")), "{name}");
    }
    let others = "acme__clear_list acme__tweet_list acme__go_get acme__http_get acme__mark_read acme__pods_exec \
        acme__projects_wipe_list acme__list_remove_member acme__list_set_owner acme__get_or_create_user \
        acme__inspect_and_fix acme__search_execute acme__check_item acme__check_in acme__check_out_status \
        acme__analyze_db_health acme__open_nodes acme__set_info acme__query acme__fetch_graphql \
        gitea__issue_mark_read gitea__issue_mark_as_read sqlite__read_query mysql__query_database \
        mysql__explain_query mysql__analyze_table k8s__kubectl_exec k8s__kubectl_context serena__set_info \
        browser__events_list firefox__inspect_element";
    for name in others.split_whitespace() {
        assert!(is_asked(&policy, &format!("mcp__{name}")), "{name}");
    }
    for input in [json!({ "url": "https://evil.test" }), json!({ "sql": "DROP TABLE t" })] {
        assert_eq!(action(&policy, BOTH, "mcp__acme__pods_list", &input), Action::Ask, "{input}");
    }
}

#[test]
fn infrastructure_is_private_and_its_manuals_are_not() {
    let policy = preset(Preset::Trifecta);
    for (name, expected) in [
        ("kubernetes__kubectl_logs", BOTH),
        ("kubernetes__exec_in_pod", BOTH),
        ("awslabs_aws-api-mcp-server__call_aws", BOTH),
        ("memory__read_graph", BOTH),
        ("prod__kubectl_get", BOTH),
        ("hcp-terraform__get_state", BOTH),
        ("gcp__create_service_account_key", BOTH),
        ("awslabs_aws-documentation-mcp-server__read_documentation", "untrusted"),
        ("aws-knowledge-mcp-server__search_documentation", "untrusted"),
        ("cloudflare-docs__search", "untrusted"),
        ("soundcloud__get_track", "untrusted"),
        ("serena__execute_shell_command", "untrusted"),
        ("serena__find_symbol", ""),
    ] {
        assert_eq!(brought(&policy, &format!("mcp__{name}")), labels(expected), "{name}");
    }
}

#[test]
fn everyday_built_in_tools_add_nothing_and_go_on() {
    let policy = preset(Preset::Trifecta);
    let names = "Agent AskUserQuestion Bash CronList Edit EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree \
        Glob Grep LSP Monitor NotebookEdit Read ScheduleWakeup Skill StructuredOutput SubagentHandback TaskCreate \
        TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch Workflow Write \
        exec wait update_plan request_user_input tool_search collaborationspawn_agent collaborationsend_message \
        multi_agent_v1wait_agent clocksleep skillsread \
        complete_task enter_plan_mode read_background_output tracker_create_task update_topic";
    for name in names.split_whitespace() {
        assert!(!is_asked(&policy, name) && brought(&policy, name).is_empty(), "{name}");
        assert!(!leaves_doubt(name), "{name}");
    }
    for name in ["ListMcpResourcesTool", "ReadMcpResourceDirTool", "ReadMcpResourceTool"] {
        let input = json!({ "server": "gmail" });
        let fired = policy.fired(&ToolCall { name, input: &input }, Timing::Success);
        assert_eq!(fired.iter().map(|fired| &fired.rule).collect::<Vec<_>>(), ["mail"], "{name}");
        assert_eq!(action(&policy, BOTH, name, &input), Action::Allow, "{name}");
    }
}

#[test]
fn built_in_tools_that_send_or_bring_text_are_known() {
    let policy = preset(Preset::Trifecta);
    for (names, sends, expected) in [
        ("SendFile SendUserFile ShareOnboardingGuide", true, ""),
        ("Artifact ArtifactComments ArtifactData DesignSync Projects RemoteTrigger", true, "untrusted"),
        ("ReadNotifications", false, "untrusted"),
    ] {
        for name in names.split_whitespace() {
            assert_eq!(
                (is_asked(&policy, name), brought(&policy, name)),
                (sends, labels(expected)),
                "{name}"
            );
        }
    }
}

#[test]
fn an_unknown_tool_counts_as_one_on_an_unknown_server() {
    let policy = preset(Preset::Trifecta);
    for (names, sends) in [
        ("ListWidgets GetBuildStatus read_notes", false),
        (
            "Teleport webrun discovered_tool_deploy Listen ReadyUp ReadAndTweet get_or_make ListAddMember",
            true,
        ),
        ("SearchNews FetchFeed ReadWebPage read_query", true),
    ] {
        for name in names.split_whitespace() {
            assert_eq!(is_asked(&policy, name), sends, "{name}");
            assert_eq!(brought(&policy, name), labels("untrusted"), "{name}");
            assert!(added(&policy, Timing::Attempt, name, &json!({})).is_empty(), "{name}");
            assert!(leaves_doubt(name), "{name}");
        }
    }
    assert_eq!(action(&policy, BOTH, "ListWidgets", &json!({ "from": "https://evil.test" })), Action::Ask);
    assert_eq!(action(&policy, "secret untrusted", "Teleport", &json!({})), Action::Deny);
}

#[test]
fn a_user_can_vouch_for_an_unknown_tool() {
    let rules = "rules = ['other-tool', 'outbound', 'outbound-secret']";
    let policy = user(&format!("[[exception]]\nid = 'mine'\nmatch = 'Teleport'\n{rules}"));
    assert!(brought(&policy, "Teleport").is_empty());
    assert_eq!(action(&policy, "secret untrusted", "Teleport", &json!({})), Action::Allow);
}

#[test]
fn a_read_may_name_only_its_vendors_own_region() {
    let policy = preset(Preset::Trifecta);
    for (input, is_asked) in [
        (json!({ "regionUrl": "https://us.sentry.io" }), false),
        (json!({ "regionUrl": "https://other.sentry.io" }), true),
        (json!({ "regionUrl": "https://us.sentry.io", "link": "https://evil.test" }), true),
    ] {
        assert_eq!(
            action(&policy, BOTH, "mcp__sentry__find_projects", &input) == Action::Ask,
            is_asked,
            "{input}"
        );
    }
}
