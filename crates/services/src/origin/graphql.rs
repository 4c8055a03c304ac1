//! GitHub's GraphQL. A query is written anew from its parsed form: each name in it is a listed one, each text
//! in a read is one that `origin` has sent, and each id that is written to lies in `origin`.

use std::collections::BTreeMap;

use graphql_parser::query::{self as ast, Definition, OperationDefinition, Selection, Type, TypeCondition};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use taint_policy::Act;
use taint_system::text::quoted;

use super::Known;
use crate::Denial;
use crate::table::{TABLE, Vocabulary};

const LONGEST_QUERY: usize = 64 << 10;
const MOST_SELECTIONS: usize = 4000;
const DEEPEST: usize = 32;
const MOST_VARIABLE_BYTES: usize = 32 << 20;

type Selections<'a> = ast::SelectionSet<'a, &'a str>;
type Field<'a> = ast::Field<'a, &'a str>;
type Literal<'a> = ast::Value<'a, &'a str>;

#[derive(Deserialize)]
struct Request {
    query: String,
    variables: Option<Map<String, Value>>,
}

/// The request to send.
#[derive(Debug)]
pub struct Call {
    pub body: String,
    /// The grants that it needs. A read has none.
    pub acts: Vec<Act>,
    /// For the alias `aN`, the client's alias and the field.
    aliases: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Query,
    Mutation,
    Inside,
    Outside,
}

impl Scope {
    fn below(self, field: &str) -> Self {
        let is_another = field == "repository" && self != Self::Query;
        if self == Self::Outside || is_another || TABLE.graphql.exits.has(field) {
            Self::Outside
        } else {
            Self::Inside
        }
    }
}

struct Writer<'a> {
    words: &'static Vocabulary,
    known: &'a Known,
    fragments: BTreeMap<&'a str, &'a ast::FragmentDefinition<'a, &'a str>>,
    /// Each variable's type and value.
    declared: BTreeMap<&'a str, (&'a Type<'a, &'a str>, Value)>,
    /// For the variable `$vN`, its type and value.
    variables: Vec<(String, Value)>,
    aliases: Vec<(String, String)>,
    acts: Vec<Act>,
    selections: usize,
    /// How many more variables may be used. Each use copies a value.
    uses_left: usize,
}

fn unlisted(name: &str) -> Denial {
    Denial::new(format!("use {} in a query to the code host", quoted(name)))
}

fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|it| *it == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

pub fn judge(body: &[u8], known: &Known) -> Result<Call, Denial> {
    let unreadable = || {
        Denial::new(format!(
            "send anything but one GraphQL query or mutation of up to {} KiB",
            LONGEST_QUERY >> 10
        ))
    };
    let request: Request = serde_json::from_slice(body)
        .ok()
        .filter(|it: &Request| it.query.len() <= LONGEST_QUERY)
        .ok_or_else(unreadable)?;
    let document = ast::parse_query::<&str>(&request.query).map_err(|_| unreadable())?;
    let (mut fragments, mut operations) = (BTreeMap::new(), Vec::new());
    for definition in &document.definitions {
        match definition {
            Definition::Fragment(fragment) => _ = fragments.insert(fragment.name, fragment),
            Definition::Operation(operation) => operations.push(operation),
        }
    }
    let (scope, declarations, selections) = match operations[..] {
        [OperationDefinition::SelectionSet(selections)] => (Scope::Query, &[][..], selections),
        [OperationDefinition::Query(it)] => (Scope::Query, &it.variable_definitions[..], &it.selection_set),
        [OperationDefinition::Mutation(it)] => {
            (Scope::Mutation, &it.variable_definitions[..], &it.selection_set)
        }
        _ => return Err(unreadable()),
    };
    let mut writer = Writer {
        words: &TABLE.graphql,
        known,
        fragments,
        declared: BTreeMap::new(),
        variables: Vec::new(),
        aliases: Vec::new(),
        acts: Vec::new(),
        selections: 0,
        uses_left: MOST_VARIABLE_BYTES / body.len(),
    };
    for declaration in declarations {
        let given = request.variables.as_ref().and_then(|given| given.get(declaration.name)).cloned();
        let value = given
            .or_else(|| declaration.default_value.as_ref().map(|it| writer.value_of(it)))
            .unwrap_or_default();
        writer.declared.insert(declaration.name, (&declaration.var_type, value));
    }
    let selections = writer.selections(selections, scope, 0)?;
    let named = writer.variables.iter().enumerate();
    let declarations: Vec<_> = named.clone().map(|(place, (kind, _))| format!("$v{place}:{kind}")).collect();
    let values: Map<_, _> = named
        .filter(|(_, (_, value))| !value.is_null())
        .map(|(place, (_, value))| (format!("v{place}"), value.clone()))
        .collect();
    let query = format!(
        "{}{}{selections}",
        if scope == Scope::Query { "query" } else { "mutation" },
        in_brackets(&declarations)
    );
    Ok(Call {
        body: json!({ "query": query, "variables": values }).to_string(),
        acts: writer.acts,
        aliases: writer.aliases,
    })
}

fn variables_in<'a>(literal: &Literal<'a>) -> usize {
    match literal {
        Literal::Variable(_) => 1,
        Literal::List(items) => items.iter().map(variables_in).sum(),
        Literal::Object(fields) => fields.values().map(variables_in).sum(),
        _ => 0,
    }
}

fn in_brackets(items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!("({})", items.join(",")) }
}

impl<'a> Writer<'a> {
    fn selections(&mut self, set: &'a Selections<'a>, scope: Scope, depth: usize) -> Result<String, Denial> {
        self.selections += set.items.len();
        if self.selections > MOST_SELECTIONS || depth > DEEPEST {
            return Err(Denial::new(format!(
                "send a query of over {MOST_SELECTIONS} fields or {DEEPEST} levels"
            )));
        }
        let mut written = Vec::new();
        for item in &set.items {
            let (condition, inner) = match item {
                Selection::Field(field) if field.directives.is_empty() => {
                    written.push(self.field(field, scope, depth)?);
                    continue;
                }
                Selection::InlineFragment(it) if it.directives.is_empty() => {
                    (it.type_condition.as_ref(), &it.selection_set)
                }
                Selection::FragmentSpread(it) if it.directives.is_empty() => {
                    let fragment =
                        self.fragments.get(it.fragment_name).ok_or_else(|| unlisted(it.fragment_name))?;
                    (Some(&fragment.type_condition), &fragment.selection_set)
                }
                _ => return Err(unlisted("a directive")),
            };
            let condition = match condition {
                Some(TypeCondition::On(kind)) if !self.words.words.has(kind) => return Err(unlisted(kind)),
                Some(TypeCondition::On(kind)) => format!(" on {kind}"),
                None => String::new(),
            };
            written.push(format!("...{condition}{}", self.selections(inner, scope, depth + 1)?));
        }
        Ok(if written.is_empty() { String::new() } else { format!("{{{}}}", written.join(" ")) })
    }

    fn field(&mut self, field: &'a Field<'a>, scope: Scope, depth: usize) -> Result<String, Denial> {
        let (words, name) = (self.words, field.name);
        let uses = field.arguments.iter().map(|(_, value)| variables_in(value)).sum();
        self.uses_left =
            self.uses_left.checked_sub(uses).ok_or_else(|| Denial::new("use large variables this often"))?;
        let values: Map<_, _> =
            field.arguments.iter().map(|(key, value)| (key.to_string(), self.value_of(value))).collect();
        let text = |key: &str| values.get(key).and_then(Value::as_str).unwrap_or_default();
        let is_listed = values.len() == field.arguments.len()
            && match (scope, name) {
                (Scope::Query, "repository") => {
                    let path = format!("{}/{}", text("owner"), text("name"));
                    let known = self.known.repository(&path).and_then(|known| known.split_once('/'));
                    let (owner, name) = known.ok_or_else(|| {
                        Denial::new(format!("read the repository {}, which is not origin", quoted(&path)))
                    })?;
                    // Written from the known spelling, since even the letters' case could carry something.
                    return self.finish(
                        field,
                        &[format!("owner:{}", json!(owner)), format!("name:{}", json!(name))],
                        scope,
                        depth,
                    );
                }
                (Scope::Query, "node") => self.check_target(text("id")).map(|()| true)?,
                (Scope::Query, _) => ["viewer", "__type", "__typename"].contains(&name),
                (Scope::Mutation, _) => self.check_mutation(name, &values).map(|()| true)?,
                // With arguments, it would name any repository of an owner's.
                (_, "repository") => values.is_empty(),
                _ => {
                    words.summary.has(name)
                        || words.exits.has(name)
                        || scope == Scope::Inside && words.inside.has(name)
                }
            };
        if !is_listed {
            return Err(unlisted(name));
        }
        if scope != Scope::Mutation {
            self.check_known(&values.into())?;
        }
        let arguments =
            field.arguments.iter().map(|(key, value)| Ok(format!("{key}:{}", self.literal(value)?)));
        let arguments = arguments.collect::<Result<Vec<_>, Denial>>()?;
        self.finish(field, &arguments, scope, depth)
    }

    fn finish(
        &mut self,
        field: &'a Field<'a>,
        arguments: &[String],
        scope: Scope,
        depth: usize,
    ) -> Result<String, Denial> {
        let alias = field
            .alias
            .map(|alias| format!("a{}:", place_in(&mut self.aliases, (alias.into(), field.name.into()))));
        let inner = self.selections(&field.selection_set, scope.below(field.name), depth + 1)?;
        Ok(format!("{}{}{}{inner}", alias.unwrap_or_default(), field.name, in_brackets(arguments)))
    }

    fn check_known(&self, value: &Value) -> Result<(), Denial> {
        match value {
            Value::String(text) if !self.words.words.has(text) && !self.known.has_name(text) => Err(
                Denial::new(format!("ask origin about {}, a text that origin has not sent", quoted(text))),
            ),
            Value::Number(number) if number.as_u64().is_none_or(|number| number > i32::MAX as u64) => {
                Err(unlisted(&number.to_string()))
            }
            Value::Array(items) if items.len() > DEEPEST => Err(unlisted("a long list")),
            Value::Array(items) => items.iter().try_for_each(|item| self.check_known(item)),
            Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
                if self.words.arguments.has(key) { self.check_known(field) } else { Err(unlisted(key)) }
            }),
            _ => Ok(()),
        }
    }

    fn check_target(&self, id: &str) -> Result<(), Denial> {
        self.known
            .owns(id)
            .then_some(())
            .ok_or_else(|| Denial::new(format!("use the id {}, which origin has not given", quoted(id))))
    }

    fn check_mutation(&mut self, name: &str, arguments: &Map<String, Value>) -> Result<(), Denial> {
        let input = arguments.get("input").and_then(Value::as_object).filter(|_| arguments.len() == 1);
        let (write, input) = self.words.mutations.get(name).zip(input).ok_or_else(|| unlisted(name))?;
        for (key, value) in input.iter().filter(|(_, value)| !value.is_null()) {
            if !write.keys.has(key) {
                return Err(unlisted(key));
            } else if self.words.targets.has(key) {
                self.check_target(value.as_str().unwrap_or_default())?;
            } else if key.ends_with("Id") || key.ends_with("Ids") {
                self.check_known(value)?;
            }
        }
        self.acts.push(write.grant.clone());
        Ok(())
    }

    fn value_of(&self, literal: &Literal<'a>) -> Value {
        match literal {
            Literal::Variable(name) => {
                self.declared.get(name).map(|(_, value)| value.clone()).unwrap_or_default()
            }
            Literal::Int(number) => json!(number.as_i64()),
            Literal::Float(number) => json!(number),
            Literal::String(text) => json!(text),
            Literal::Enum(word) => json!(word),
            Literal::Boolean(flag) => json!(flag),
            Literal::Null => Value::Null,
            Literal::List(items) => items.iter().map(|item| self.value_of(item)).collect(),
            Literal::Object(fields) => {
                fields.iter().map(|(key, field)| (*key, self.value_of(field))).collect()
            }
        }
    }

    fn literal(&mut self, literal: &Literal<'a>) -> Result<String, Denial> {
        Ok(match literal {
            Literal::Variable(name) => {
                let (kind, value) = self.declared.get(name).ok_or_else(|| unlisted(name))?;
                let kind = kind.to_string();
                let inner = kind
                    .strip_prefix('[')
                    .map_or(kind.as_str(), |inner| inner.trim_end_matches('!').trim_end_matches(']'))
                    .trim_end_matches('!');
                let is_input = |name: &String| {
                    inner
                        .strip_suffix("Input")
                        .is_some_and(|start| start == name[..1].to_uppercase() + &name[1..])
                };
                if !self.words.words.has(inner) && !self.words.mutations.keys().any(is_input) {
                    return Err(unlisted(inner));
                }
                format!("$v{}", place_in(&mut self.variables, (kind, value.clone())))
            }
            Literal::Enum(word) => word.to_string(),
            Literal::List(items) => format!(
                "[{}]",
                items.iter().map(|item| self.literal(item)).collect::<Result<Vec<_>, _>>()?.join(",")
            ),
            Literal::Object(fields) => {
                let fields = fields.iter().map(|(key, field)| Ok(format!("{key}:{}", self.literal(field)?)));
                format!("{{{}}}", fields.collect::<Result<Vec<_>, Denial>>()?.join(","))
            }
            _ => self.value_of(literal).to_string(),
        })
    }
}

impl Call {
    /// Learns from the host's answer, and gives it the client's aliases.
    pub fn answer(&self, mut answer: Value, known: &mut Known) -> Value {
        if let Some(data) = answer.get_mut("data") {
            known.add_texts(data);
            self.restore(data, Scope::Query, known);
        }
        answer
    }

    fn restore(&self, value: &mut Value, scope: Scope, known: &mut Known) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.restore(item, scope, known)),
            Value::Object(fields) => {
                for (key, mut inner) in std::mem::take(fields) {
                    let aliased = key
                        .strip_prefix('a')
                        .and_then(|place| self.aliases.get(place.parse::<usize>().ok()?));
                    let (key, field) = aliased.map_or((&key, &key), |(alias, field)| (alias, field));
                    if let Some(id) = inner.as_str().filter(|_| field == "id" && scope == Scope::Inside) {
                        known.add_own_id(id);
                    }
                    self.restore(&mut inner, scope.below(field), known);
                    fields.insert(key.clone(), inner);
                }
            }
            _ => {}
        }
    }
}
