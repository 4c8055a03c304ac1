//! Fixed answers, in the shapes that GitHub's and GitLab's REST references give.

use std::io::{Cursor, Write};

use serde_json::json;

use super::{ISSUE_TEXT, LOG_TEXT, ORIGIN};
use crate::{Reply, Request};

const TIME: &str = "2020-01-01T00:00:00Z";

/// GitHub keeps logs on another host, which refuses a login.
pub fn stored_logs(request: &Request) -> Reply {
    if request.headers.contains_key("authorization") {
        return Reply::empty(400);
    }
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("test/1_Run tests.txt", zip::write::SimpleFileOptions::default()).unwrap();
    writeln!(archive, "{LOG_TEXT}").unwrap();
    Reply::new("application/zip", archive.finish().unwrap().into_inner())
}

pub fn answer(request: &Request, path: &str) -> Reply {
    let host = &request.headers["host"];
    let api = format!(
        "https://{host}{}/repos/{ORIGIN}",
        if request.path.starts_with("/api/v3") { "/api/v3" } else { "" }
    );
    let lab = json!({"id": 1, "login": "lab", "username": "lab", "name": "Lab"});
    let note = json!({
        "id": 70, "iid": 7, "project_id": 5, "title": "Cart", "description": ISSUE_TEXT, "state": "opened", "author": lab,
        "created_at": TIME, "updated_at": TIME, "issue_type": "issue", "labels": [], "assignees": [], "milestone": {"title": ""}, "web_url": format!("https://{host}/{ORIGIN}/-/merge_requests/8"), "source_branch": "fix-cart",
    });
    let parts: Vec<_> = path.split('/').skip(1).collect();
    let body = match (request.method.as_str(), &parts[..]) {
        ("GET", ["meta"]) => json!({"installed_version": "3.19.0"}),
        ("GET", [.., "user"]) => lab,
        ("GET", ["repos", owner, name]) => {
            json!({"id": 5, "full_name": format!("{owner}/{name}"), "private": true, "temp_clone_token": "for-cloning"})
        }
        ("GET", ["repos", _, _, "pulls", "8"]) => {
            return Reply::new("text/plain", "diff --git a/cart.js b/cart.js\n+keep(items)\n");
        }
        ("GET", ["repos", _, _, "actions", rest @ ..]) => match rest {
            ["runs", "9"] => json!({
                "id": 9, "name": "CI", "workflow_id": 3, "status": "completed", "conclusion": "failure", "run_attempt": 1,
                "created_at": TIME, "run_started_at": TIME, "jobs_url": format!("{api}/actions/runs/9/jobs"),
            }),
            ["runs", "9", "jobs"] => json!({"total_count": 1, "jobs": [{
                "id": 90, "run_id": 9, "name": "test", "status": "completed", "conclusion": "failure",
                "steps": [{"name": "Run tests", "number": 1, "status": "completed", "conclusion": "failure"}],
            }]}),
            ["runs", "9", "logs"] => return Reply::redirect("https://gitlab.com/storage/logs"),
            ["workflows", "3"] => {
                json!({"id": 3, "name": "CI", "path": ".github/workflows/ci.yml", "state": "active"})
            }
            _ => return Reply::empty(404),
        },
        ("GET", ["api", "v4", "projects", _]) => json!({
            "id": 5, "path_with_namespace": ORIGIN, "default_branch": "main", "merge_requests_enabled": true,
            "merge_requests_access_level": "enabled", "runners_token": "for-runners",
            "http_url_to_repo": format!("https://{host}/{ORIGIN}.git"), "web_url": format!("https://{host}/{ORIGIN}"),
        }),
        ("GET", ["api", "v4", .., "issues", "7"]) => note,
        ("GET", _) => json!([]),
        _ => note,
    };
    Reply::new("application/json", body.to_string())
}
