//! Keeps a session's folder of stand-ins. Its links lead to the user's own files until the session is
//! restricted, so that a process needs no new variables then.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use taint_rules::State;
use taint_system::process::Environment;
use taint_system::user::User;
use taint_wire::broker::{Held, StandIn, StandIns};

use crate::{Live, Session};

fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(fs::set_permissions(folder, Permissions::from_mode(0o755))?)
}

fn put(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let staged = path.with_file_name("staged-file");
    fs::write(&staged, content)?;
    fs::set_permissions(&staged, Permissions::from_mode(mode))?;
    Ok(fs::rename(staged, path)?)
}

/// Moves the contents into files.
pub fn write(stand_ins: &StandIns, user: &User, held: &mut BTreeMap<StandIn, Held>) -> Result<()> {
    make_folder(&stand_ins.folder)?;
    for (stand_in, held) in held {
        let (path, content) = (
            stand_ins.folder.join(stand_in.file_name()),
            BASE64_STANDARD.decode(std::mem::take(&mut held.content))?,
        );
        match stand_in {
            StandIn::Gh => {
                make_folder(&path)?;
                put(&path.join("hosts.yml"), &content, 0o644)?;
                // Without it, `gh` would try to bring the folder up to date.
                put(&path.join("config.yml"), b"version: \"1\"\n", 0o644)?;
            }
            // `glab` reads only files that are the user's alone.
            StandIn::Glab => {
                fs::create_dir_all(&path)?;
                fs::set_permissions(&path, Permissions::from_mode(0o1733))?;
                let files = [("config.yml", &content[..]), ("aliases.yml", b"co: mr checkout\n")];
                user.with_rights(|| {
                    files.iter().try_for_each(|(name, content)| put(&path.join(name), content, 0o600))
                })?;
                make_folder(&path)?;
            }
            _ => put(&path, &content, 0o644)?,
        }
    }
    Ok(())
}

impl Session {
    /// Whether tools reach each of these hosts through the broker.
    fn is_brokered(&self, live: &Live, hosts: &[String]) -> bool {
        self.state_of(live) == State::Restricted
            && !self.policy().audit_only()
            && !hosts.iter().any(|host| self.permissions(live).bypasses_broker(host))
    }

    pub(crate) fn point_links(&self, live: &mut Live) -> Result<()> {
        let Some(StandIns { folder, links, .. }) =
            self.info.stand_ins.as_ref().filter(|_| live.ended.is_none())
        else {
            return Ok(());
        };
        let held = live.services.ready.stand_ins.iter();
        let in_use: Vec<_> = held
            .filter(|(_, held)| self.is_brokered(live, &held.hosts))
            .map(|(stand_in, _)| *stand_in)
            .collect();
        if live.stand_ins_in_use.as_ref() == Some(&in_use) {
            return Ok(());
        }
        make_folder(folder)?;
        let staged = folder.join("staged-link");
        let _ = fs::remove_file(&staged);
        for (name, link) in links {
            symlink(
                if in_use.contains(&link.stand_in) {
                    Path::new(link.stand_in.file_name())
                } else {
                    &link.original
                },
                &staged,
            )?;
            fs::rename(&staged, folder.join(name))?;
        }
        live.stand_ins_in_use = Some(in_use);
        Ok(())
    }

    /// The variables for a command that starts now.
    pub fn stand_ins(&self) -> StandIns {
        let live = &mut *self.live.lock();
        self.start_services(live);
        // Also before the session is restricted, since this command's own use of a login may bring that about.
        let is_served = !self.policy().audit_only() && !live.services.ready.fronts.is_empty();
        let mut stand_ins = self.info.stand_ins.clone().filter(|_| is_served).unwrap_or_default();
        let placeholders =
            live.services.ready.placeholders.iter().filter(|(_, it)| self.is_brokered(live, &it.hosts));
        stand_ins
            .replaced
            .extend(placeholders.map(|(name, it)| (name.clone(), it.value.clone())).collect::<Environment>());
        stand_ins
    }

    pub(crate) fn remove_stand_ins(&self) {
        self.info.stand_ins.iter().for_each(|stand_ins| _ = fs::remove_dir_all(&stand_ins.folder));
    }
}
