//! The maps of the security programs.

use std::collections::{HashMap as Table, HashSet};

use anyhow::{Context, Result};
use aya::maps::{Array, HashMap, Map, MapData};
use aya_obj::generated::BPF_EXIST;
use bytemuck::cast;
use taint_ebpf::door::{Answer, Door, Step, Subject};
use taint_rules::names::NameFilter;

use super::bytes_of;
use super::programs::Programs;

const FILTER_WORDS: usize = size_of::<NameFilter>() / 8;

pub struct DoorTables {
    steps: HashMap<MapData, bytes_of!(Step), bytes_of!(Door)>,
    inodes: HashMap<MapData, bytes_of!(Subject), u64>,
    answers: HashMap<MapData, bytes_of!(Subject), bytes_of!(Answer)>,
    names: Array<MapData, [u64; FILTER_WORDS]>,
    /// The keys that each session has in `steps` and `inodes`.
    written: Table<u64, (HashSet<Step>, HashSet<Subject>)>,
}

impl DoorTables {
    pub fn new(programs: &Programs) -> Result<Self> {
        let mut tables = Self {
            steps: Map::HashMap(programs.map("DOORS")?).try_into()?,
            inodes: Map::HashMap(programs.map("INODES")?).try_into()?,
            answers: Map::LruHashMap(programs.map("ANSWERS")?).try_into()?,
            names: Map::Array(programs.map("NAMES")?).try_into()?,
            written: Table::new(),
        };
        for step in tables.steps.keys().flatten().map(cast::<_, Step>) {
            tables.written.entry(step.session).or_default().0.insert(step);
        }
        for subject in tables.inodes.keys().flatten().map(cast::<_, Subject>) {
            tables.written.entry(subject.session).or_default().1.insert(subject);
        }
        Ok(tables)
    }

    /// Children go first, so that a walk never enters a node that is not whole. What is left of an earlier
    /// tree goes last.
    pub fn set_steps(&mut self, session: u64, tree: Vec<(Step, Door)>) -> Result<()> {
        let wanted: HashSet<_> = tree.iter().map(|(step, _)| *step).collect();
        for (step, door) in tree.into_iter().rev() {
            self.steps
                .insert(cast::<_, bytes_of!(Step)>(step), cast::<_, bytes_of!(Door)>(door), 0)
                .context("the kernel's table of doors is full")?;
            self.written.entry(session).or_default().0.insert(step);
        }
        let mut stale = self.written.entry(session).or_default().0.extract_if(|step| !wanted.contains(step));
        Ok(stale.try_for_each(|step| self.steps.remove(&cast(step)))?)
    }

    pub fn add_inode(&mut self, subject: Subject) -> Result<()> {
        self.written.entry(subject.session).or_default().1.insert(subject);
        self.inodes
            .insert(cast::<_, bytes_of!(Subject)>(subject), 1, 0)
            .context("the kernel's table of inodes is full")
    }

    /// Has opens of files with these names asked about. `*` stands for any text.
    pub fn add_names<'a>(&mut self, patterns: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut filter = NameFilter(self.names.get(&0, 0)?);
        patterns.for_each(|pattern| filter.add(pattern));
        Ok(self.names.set(0, filter.0, 0)?)
    }

    pub fn asks_about(&self, name: &[u8]) -> bool {
        self.names.get(&0, 0).is_ok_and(|words| NameFilter(words).matches(name))
    }

    /// Does nothing if the question has been given up on.
    pub fn answer(&mut self, subject: Subject, generation: u32, is_yes: bool) {
        let verdict = if is_yes { Answer::YES } else { Answer::NO };
        self.put(subject, Answer { asked_at: 0, generation, verdict });
    }

    /// Has the hook that asked return `result`, once.
    pub fn answer_with(&mut self, subject: Subject, result: i32) {
        self.put(
            subject,
            Answer { asked_at: result as u64, generation: Answer::LASTING, verdict: Answer::RESULT },
        );
    }

    fn put(&mut self, subject: Subject, answer: Answer) {
        let _ = self.answers.insert(
            cast::<_, bytes_of!(Subject)>(subject),
            cast::<_, bytes_of!(Answer)>(answer),
            BPF_EXIST.into(),
        );
    }

    pub fn forget(&mut self, session: u64) {
        let (steps, inodes) = self.written.remove(&session).unwrap_or_default();
        steps.into_iter().for_each(|step| _ = self.steps.remove(&cast(step)));
        inodes.into_iter().for_each(|subject| _ = self.inodes.remove(&cast(subject)));
    }
}
