//! Keeps what an unreviewed file configures out of a new session's set-up.

use std::path::{Path, PathBuf};

use anyhow::Result;
use taint_policy::{Effect, tidy};
use taint_reader::{Reader, Survey};
use taint_session::review::{GIT_SETTINGS, Review};
use taint_system::user::User;
use taint_wire::protocol::Start;

use super::Daemon;

impl Daemon {
    /// Such a server still starts, but as a tool.
    pub(super) fn leave_out_unreviewed(
        &self,
        reader: &mut Reader,
        user: &User,
        start: &Start,
        survey: &mut Survey,
    ) -> Result<()> {
        let review =
            Review { store: &self.shared.store, user, places: vec![survey.inputs.workspace.clone()] };
        let files: Vec<PathBuf> = review.files()?.iter().map(|file| file.name.path()).collect();
        let is_unreviewed = |path: &Path| files.contains(&tidy(path));
        if files.iter().any(|file| file.ends_with(GIT_SETTINGS)) {
            survey.git_settings.clear();
        }
        let setup = &mut survey.setup;
        setup.servers.retain(|server| !server.files.iter().any(|file| is_unreviewed(file)));
        let mut arguments = start.arguments.clone();
        arguments.retain(|word| !is_unreviewed(&start.folder.join(word.rsplit('=').next().unwrap_or(word))));
        if arguments != start.arguments || files.iter().any(|file| Effect::of(file) == Effect::Configures) {
            let own = reader.survey(&Start { arguments, folder: "/".into(), ..start.clone() })?.setup;
            setup.servers.retain(|server| own.servers.iter().any(|other| other.is_same_command(server)));
            setup.endpoints.retain(|endpoint| own.endpoints.contains(endpoint));
        }
        Ok(())
    }
}
