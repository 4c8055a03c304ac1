//! Reads the layers and settles what each one has the right to change.

use std::path::Path;

use crate::language::Document;
use crate::{Inputs, LayerKind, PolicyError, Preset};

const COMMON: [(&str, &str); 3] = [
    ("credentials.toml", include_str!("../../../../policies/credentials.toml")),
    ("tools.toml", include_str!("../../../../policies/tools.toml")),
    ("common.toml", include_str!("../../../../policies/common.toml")),
];
const TRIFECTA: (&str, &str) = ("trifecta.toml", include_str!("../../../../policies/trifecta.toml"));
const STRICT: (&str, &str) = ("strict.toml", include_str!("../../../../policies/strict.toml"));

/// A layer can switch off or make exceptions to the rules of its own rank and below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Project,
    User,
    Administrator,
}

/// A layer that parsed.
pub(super) struct Parsed<'a> {
    /// Absent for the built-in files.
    pub kind: Option<LayerKind>,
    pub rank: Rank,
    pub path: &'a Path,
    pub text: &'a str,
    pub document: Document,
}

impl<'a> Parsed<'a> {
    fn new(kind: Option<LayerKind>, rank: Rank, path: &'a Path, text: &'a str) -> Result<Self, PolicyError> {
        let text = text.trim_start_matches('\u{feff}');
        let document = Document::parse(text).map_err(|error| error.in_file(path, text))?;
        Ok(Parsed { kind, rank, path, text, document })
    }
}

/// The layers in the order in which they apply, and the settings that they agree on.
pub(super) struct Stack<'a> {
    pub layers: Vec<Parsed<'a>>,
    pub preset: Preset,
    pub audit_only: bool,
    pub permits_grants: bool,
    pub warnings: Vec<String>,
    /// The exceptions of the preset that is not in use. The same file serves both.
    pub unused_ids: Vec<String>,
    is_preset_the_projects: bool,
}

impl<'a> Stack<'a> {
    /// Takes a project file only if `with_project` accepts its path.
    pub fn read(inputs: &'a Inputs, with_project: &dyn Fn(&Path) -> bool) -> Result<Self, Broken> {
        let mut layers = Vec::new();
        for layer in &inputs.layers {
            let rank = match layer.kind {
                LayerKind::Administrator => Rank::Administrator,
                LayerKind::Project if with_project(&layer.path) => Rank::Project,
                LayerKind::Project => continue,
                _ => Rank::User,
            };
            let parsed = Parsed::new(Some(layer.kind), rank, &layer.path, &layer.text);
            layers.push(parsed.map_err(|error| Broken::new(error, rank, &layer.path))?);
        }
        layers.sort_by_key(|layer| layer.kind);

        let mut stack = Stack {
            layers,
            preset: Preset::Trifecta,
            audit_only: false,
            permits_grants: true,
            warnings: Vec::new(),
            unused_ids: Vec::new(),
            is_preset_the_projects: false,
        };
        stack.choose_preset(inputs);
        stack.choose_mode(inputs);
        let forbids = |document: &Document| document.user_grants == Some(false);
        let forbidden = stack.of(Rank::Administrator).any(forbids);
        stack.permits_grants = !forbidden;
        stack.add_built_in()?;
        Ok(stack)
    }

    fn of(&self, rank: Rank) -> impl Iterator<Item = &Document> {
        let layers = self.layers.iter().filter(move |layer| layer.rank == rank);
        layers.map(|layer| &layer.document)
    }

    fn floor(&self, rank: Rank) -> Option<Preset> {
        self.of(rank).filter_map(|document| document.preset).max()
    }

    fn choose_preset(&mut self, inputs: &Inputs) {
        let in_files = self.of(Rank::User).filter_map(|document| document.preset).last();
        let asked = inputs.preset.or(in_files);
        let default = if inputs.headless { Preset::Strict } else { Preset::Trifecta };
        self.preset = asked.unwrap_or(default);
        for (rank, whose) in [(Rank::Administrator, "administrator"), (Rank::Project, "project")] {
            let Some(floor) = self.floor(rank).filter(|floor| *floor > self.preset) else {
                continue;
            };
            if asked.is_some() {
                let preset = self.preset;
                self.warnings
                    .push(format!("the {whose}'s policy requires `{floor}`, so `{preset}` is not used"));
            }
            self.preset = floor;
            self.is_preset_the_projects = rank == Rank::Project;
        }
    }

    fn choose_mode(&mut self, inputs: &Inputs) {
        let last = |rank| self.of(rank).filter_map(|document| document.audit_only).last();
        let administrator = last(Rank::Administrator);
        let user = inputs.audit_only.then_some(true).or(last(Rank::User));
        let project_enforces = last(Rank::Project) == Some(false);
        // Audit mode lifts every rule, so any demand of the administrator's rules it out.
        let required = administrator.map_or_else(
            || self.of(Rank::Administrator).any(Document::demands_something),
            |audit_only| !audit_only,
        );
        let wanted = user.or(administrator).unwrap_or(false);
        self.audit_only = wanted && !required && !project_enforces;
        if wanted && !self.audit_only {
            let whose = if required { "administrator" } else { "project" };
            self.warnings.push(format!("the {whose}'s policy requires enforcement, so audit mode is off"));
        }
    }

    fn add_built_in(&mut self) -> Result<(), Broken> {
        // By naming a preset, the administrator adopts its rules.
        let rank = self.floor(Rank::Administrator).map_or(Rank::User, |_| Rank::Administrator);
        let parse = |(name, text): (&'static str, &'static str)| {
            let path = Path::new(name);
            Parsed::new(None, rank, path, text).map_err(|error| Broken::new(error, rank, path))
        };
        let (preset, other) =
            if self.preset == Preset::Strict { (STRICT, TRIFECTA) } else { (TRIFECTA, STRICT) };
        for (index, file) in COMMON.into_iter().chain([preset]).enumerate() {
            self.layers.insert(index, parse(file)?);
        }
        self.unused_ids = parse(other)?.document.exception.0.into_iter().map(|rule| rule.id.value).collect();
        // A project can only tighten, so it gains no exception by naming another preset.
        if self.is_preset_the_projects {
            let exceptions = &mut self.layers[COMMON.len()].document.exception.0;
            let gained: Vec<_> =
                exceptions.extract_if(.., |rule| !self.unused_ids.contains(&rule.id)).collect();
            self.unused_ids.extend(gained.into_iter().map(|rule| rule.id.value));
        }
        Ok(())
    }
}

/// Why compiling failed, and the project file to do without, if one is to blame.
pub(super) struct Broken {
    pub error: Box<PolicyError>,
    pub project: Option<std::path::PathBuf>,
}

impl Broken {
    pub fn new(error: PolicyError, rank: Rank, path: &Path) -> Self {
        Broken { error: error.into(), project: (rank == Rank::Project).then(|| path.to_owned()) }
    }
}

impl Document {
    fn demands_something(&self) -> bool {
        self.preset.is_some()
            || self.user_grants == Some(false)
            || !(self.source.is_empty() && self.sink.is_empty() && self.restrict.is_empty())
            || !(self.protected.is_empty() && self.publish.is_empty() && self.credentials.is_empty())
    }
}
