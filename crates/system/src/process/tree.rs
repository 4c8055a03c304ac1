//! A process's ancestors, children and threads.

use super::{Process, numbers_in, parse_ids};

impl Process {
    pub fn parent(self) -> rustix::io::Result<Self> {
        Ok(Self(self.stat()?.parent))
    }

    /// Itself, its parent, and so on.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |process| process.parent().ok().filter(|parent| parent.0 != 0))
    }

    pub fn threads(self) -> Vec<Self> {
        numbers_in(self.path("task")).into_iter().map(Self).collect()
    }

    pub fn children(self) -> Vec<Self> {
        let list = |thread: Self| self.text(format_args!("task/{}/children", thread.0)).unwrap_or_default();
        self.threads().into_iter().flat_map(|thread| parse_ids(&list(thread))).collect()
    }

    /// Calls `visit` on this process and all below it. Each is visited before its children are
    /// listed, so what `visit` makes hereditary reaches those that are forked meanwhile.
    pub fn visit_tree(self, mut visit: impl FnMut(Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut waiting = vec![self];
        while let Some(process) = waiting.pop() {
            visit(process)?;
            waiting.extend(process.children());
        }
        Ok(())
    }
}
