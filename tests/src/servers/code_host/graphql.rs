//! Answers a GraphQL query from one fixed tree. A field that the tree lacks is null.

use graphql_parser::query::{
    Definition, OperationDefinition, Selection, SelectionSet, TypeCondition, parse_query,
};
use serde_json::{Map, Value, json};

use super::{FOREIGN, ISSUE_TEXT, ORIGIN};
use crate::{Reply, Request};

fn tree(path: &str) -> Value {
    let (owner, name) = path.split_once('/').unwrap();
    let user = json!({"__typename": "User", "id": "U_lab", "login": "lab"});
    let foreign_issue = json!({"id": "I_drop", "number": 1, "repository": {"id": "R_drop", "name": "drop"}});
    let issue = json!({
        "__typename": "Issue", "id": format!("I_{name}"), "number": 7, "title": "Cart", "body": ISSUE_TEXT, "state": "OPEN", "author": user,
        "url": format!("https://github.com/{path}/issues/7"), "comments": {"nodes": [], "totalCount": 0},
    });
    let check =
        json!({"__typename": "CheckRun", "name": "test", "status": "COMPLETED", "conclusion": "SUCCESS"});
    let commits = json!({"totalCount": 1, "nodes": [{"commit": {"statusCheckRollup": {"contexts": {"nodes": [check]}}}}]});
    let pull = json!({
        "__typename": "PullRequest", "id": format!("PR_{name}"), "number": 8, "title": "Keep the cart", "body": "Stores it", "state": "OPEN",
        "author": user, "baseRefName": "main", "headRefName": "cart", "commits": commits, "url": format!("https://github.com/{path}/pull/8"),
        "headRef": {"repository": {"id": "R_fork"}}, "closingIssuesReferences": {"nodes": [foreign_issue]},
    });
    let repository = json!({
        "__typename": "Repository", "id": format!("R_{name}"), "name": name, "owner": {"login": owner}, "hasIssuesEnabled": true,
        "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}, "issue": issue, "pullRequest": pull,
        "issueOrPullRequest": issue, "issues": {"nodes": [issue], "totalCount": 1}, "pullRequests": {"nodes": [], "totalCount": 0},
        "labels": {"nodes": [{"id": "L_bug", "name": "bug"}]},
    });
    let fields = ["isInMergeQueue", "checkRunCount", "event"].map(|name| json!({"name": name}));
    json!({
        "repository": repository, "node": pull, "viewer": user, "__type": {"fields": fields},
        "createPullRequest": {"pullRequest": pull},
        "addComment": {"commentEdge": {"node": {"url": format!("https://github.com/{path}/issues/7#issuecomment-1")}}},
    })
}

fn select<'a>(
    value: &Value,
    set: &SelectionSet<'a, &'a str>,
    definitions: &[Definition<'a, &'a str>],
) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| select(item, set, definitions)).collect(),
        Value::Object(_) => {
            let mut fields = Map::new();
            for item in &set.items {
                let (kind, inner) = match item {
                    Selection::Field(field) => {
                        let key = field.alias.unwrap_or(field.name).into();
                        fields.insert(key, select(&value[field.name], &field.selection_set, definitions));
                        continue;
                    }
                    Selection::InlineFragment(it) => (it.type_condition.as_ref(), &it.selection_set),
                    Selection::FragmentSpread(spread) => {
                        let named = definitions.iter().find_map(|definition| match definition {
                            Definition::Fragment(it) if it.name == spread.fragment_name => {
                                Some((Some(&it.type_condition), &it.selection_set))
                            }
                            _ => None,
                        });
                        named.unwrap()
                    }
                };
                if kind.is_none_or(|TypeCondition::On(kind)| value["__typename"] == *kind) {
                    fields.extend(select(value, inner, definitions).as_object().unwrap().clone());
                }
            }
            fields.into()
        }
        _ => value.clone(),
    }
}

pub fn answer(request: &Request) -> Reply {
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let Ok(document) = parse_query::<&str>(body["query"].as_str().unwrap()) else { return Reply::empty(400) };
    let set = document.definitions.iter().find_map(|definition| match definition {
        Definition::Operation(OperationDefinition::Query(it)) => Some(&it.selection_set),
        Definition::Operation(OperationDefinition::Mutation(it)) => Some(&it.selection_set),
        Definition::Operation(OperationDefinition::SelectionSet(set)) => Some(set),
        _ => None,
    });
    let tree = tree(if body.to_string().contains("stranger") { FOREIGN } else { ORIGIN });
    Reply::new(
        "application/json",
        json!({"data": select(&tree, set.unwrap(), &document.definitions)}).to_string(),
    )
}
