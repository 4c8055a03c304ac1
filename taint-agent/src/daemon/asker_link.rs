//! The connection to an agent's `taint-agent ask`: questions go out, and the person's answers come back.

use std::sync::Arc;

use anyhow::{Result, bail};
use taint_session::Session;
use taint_system::lines;
use taint_wire::protocol::Reply;
use taint_wire::question::{Question, Response};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::peer::Peer;
use super::registry::Place;
use super::{Daemon, blocking};

pub struct AskerLink {
    session: Arc<Session>,
    questions: watch::Receiver<Option<Question>>,
}

impl AskerLink {
    pub fn admit(daemon: &Daemon, peer: &Peer) -> Result<Self> {
        let Place::Inside(running) = daemon.registry.locate(peer)? else {
            bail!("this is in no session yet")
        };
        running.catch_up(&daemon.registry)?;
        Ok(Self { questions: running.session.asker_joins(peer.process)?, session: running.session.clone() })
    }

    pub async fn serve(mut self, stream: &mut BufReader<UnixStream>) -> Result<()> {
        let served = self.converse(stream).await;
        blocking(move || self.session.asker_leaves()).await.and(served)
    }

    async fn converse(&mut self, stream: &mut BufReader<UnixStream>) -> Result<()> {
        stream.write_all(&lines::encode(&Reply::Ok(serde_json::Value::Null))?).await?;
        self.questions.mark_changed();
        let mut line = Vec::new();
        loop {
            tokio::select! {
                changed = self.questions.changed() => {
                    changed?;
                    let question = lines::encode(&*self.questions.borrow_and_update())?;
                    stream.write_all(&question).await?;
                }
                length = stream.read_until(b'\n', &mut line) => {
                    if length? == 0 {
                        return Ok(());
                    }
                    let (session, response) = (self.session.clone(), serde_json::from_slice::<Response>(&std::mem::take(&mut line))?);
                    blocking(move || session.answer(&response).unwrap_or_else(|error| session.tell_user(vec![format!("{error:#}")]))).await?;
                }
            }
        }
    }
}
