//! What a matcher can see besides the call itself.

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::call::Facts;
use crate::inputs::Places;
use crate::{Act, Destination, Memory};

/// A call in its surroundings.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub facts: &'a Facts<'a>,
    pub places: &'a Places,
    pub memory: &'a Memory,
    pub grants: &'a [Destination],
    /// Whether a match counts in the call's favour. Then a test on several values needs all of
    /// them to pass; otherwise one is enough.
    pub excusing: bool,
}

impl Scene<'_> {
    pub fn flipped(self) -> Self {
        Scene { excusing: !self.excusing, ..self }
    }

    pub(super) fn enough<T>(self, values: impl IntoIterator<Item = T>, test: impl Fn(T) -> bool) -> bool {
        let mut values = values.into_iter().peekable();
        match self.excusing {
            true => values.peek().is_some() && values.all(test),
            false => values.any(test),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum History {
    /// The `url` argument is on a granted host.
    GrantedUrl,
    /// The `url` argument stood in the user's prompt, or in a search or fetch result.
    SeenUrl,
    /// The call is about an issue that the session read, and nothing private can have entered.
    SameIssue,
    /// A call to a code host is not plainly about the workspace's `origin`.
    OtherRepository,
    /// Nothing private can have entered without a label.
    NothingPrivate,
    /// The call is about a branch of `origin` other than the default one, and `origin:push` is granted.
    GrantedPush,
    /// The call is about `origin`, and `origin:pr` is granted.
    GrantedPr,
    /// The call is about `origin`, and `origin:comment` is granted.
    GrantedComment,
    /// `origin:comment` is granted, whatever the call is about.
    MayComment,
}

impl History {
    pub fn holds(self, scene: Scene) -> bool {
        let url = scene.facts.call.input.get("url").and_then(|url| url.as_str());
        let is_granted = |act| {
            scene.memory.is_on_origin(scene.facts, &act) && scene.grants.contains(&Destination::Service(act))
        };
        match self {
            History::GrantedUrl => url
                .and_then(|url| Url::parse(url).ok())
                .is_some_and(|url| scene.grants.iter().any(|grant| grant.covers(&url))),
            History::SeenUrl => url.is_some_and(|url| scene.memory.knows_url(url)),
            History::SameIssue => scene.memory.may_answer(scene.facts),
            History::OtherRepository => scene.memory.leaves_repository(scene.facts),
            History::NothingPrivate => !scene.memory.is_doubtful(),
            History::GrantedPush => is_granted(Act::Push),
            History::GrantedPr => is_granted(Act::Pr),
            History::GrantedComment => is_granted(Act::Comment),
            History::MayComment => scene.grants.contains(&Destination::Service(Act::Comment)),
        }
    }
}
