//! Reads scenarios. A scenario is one file, which defines a case for each variant and each value of its sweep.

mod design;
mod failures;
mod files;
mod setup;
mod spec;
pub(crate) mod values;
mod workloads;

use std::path::Path;

use omega_api::manifest::Outline;
use omega_api::text::plain;
use omega_cell::Invalid;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use self::files::Files;
use self::spec::{EXPERIMENT_FIELDS, Experiment, Spec};
pub(crate) use self::values::{MAX_SECONDS, number};
use crate::trace::Text;
use crate::{Case, Error, Report, Result, Simulator, engine};

const MAX_CASES: usize = 10_000;
const MAX_FIELD_DEPTH: usize = 16;

/// Nodes, workloads and schedulers, with the files that they name already read.
pub struct Scenario {
    name: String,
    seeds: u64,
    /// How many seeds from 1 on are passed over.
    skipped_seeds: u64,
    sweep_label: Option<String>,
    cases: Vec<Variation>,
    outline: Outline,
    files: Files,
}

struct Variation {
    variant: String,
    value: Option<Value>,
    spec: Spec,
    settings: Vec<Setting>,
}

/// An override of one field of the scenario.
#[derive(Clone)]
struct Setting {
    field: String,
    value: Value,
    /// The field of the file that sets it, or `None` if the caller set it.
    origin: Option<String>,
}

impl Scenario {
    /// The scenario of `omega sim paper`: seven architectures at six decision times.
    pub const PAPER: &str = include_str!("../../../examples/sim/paper.yaml");

    /// Reads a file. Each of `settings` replaces one field, and is written like `schedulers[0].perJob=2s`.
    pub fn read(path: impl AsRef<Path>, settings: &[&str]) -> Result<Scenario> {
        Scenario::parse(path.as_ref(), &Text::read(path.as_ref())?.content, settings)
    }

    /// Like [`Scenario::read`], but from text. The files that the scenario names are looked for beside `path`, and then
    /// in the working directory.
    pub fn parse(path: impl AsRef<Path>, text: &str, settings: &[&str]) -> Result<Scenario> {
        let path = path.as_ref();
        let outline = Outline::read(&path.to_string_lossy(), text.as_bytes())?;
        let given: Vec<Setting> = settings.iter().map(|text| Setting::parse(text)).collect::<Result<_>>()?;
        let blame = |invalid| locate(&outline, &given, invalid);
        let mut root = outline.value.clone();
        given.iter().try_for_each(|setting| setting.apply(&mut root)).map_err(blame)?;
        let own = EXPERIMENT_FIELDS.iter().filter_map(|field| root.as_object_mut()?.remove_entry(*field));
        let experiment: Experiment = deserialize(Map::from_iter(own).into()).map_err(blame)?;

        let (mut cases, mut files) = (Vec::new(), Files::beside(path));
        for (variant, value, own) in combinations(&experiment).map_err(blame)? {
            let (mut root, settings) = (root.clone(), [&given[..], &own[..]].concat());
            let blame = |invalid| locate(&outline, &settings, invalid);
            if let Some(lost) = given.iter().find(|given| own.iter().any(|own| is_within(&given.field, &own.field))) {
                return Err(Error::at(
                    "--set",
                    0,
                    &lost.field,
                    "the sweep or a variant sets this too",
                    "change that instead",
                ));
            }
            own.iter().try_for_each(|setting| setting.apply(&mut root)).map_err(blame)?;
            let spec: Spec = deserialize(root).map_err(blame)?;
            files.load(&spec, blame)?;
            cases.push(Variation { variant, value, spec, settings });
        }
        for (field, condition) in design::unused_fields(&Vec::from_iter(cases.iter().map(|case| &case.spec))) {
            files.warnings.push(
                locate(&outline, &given, Invalid::new(format!("has no effect {condition}"), "").under(&field))
                    .to_string(),
            );
        }
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Scenario {
            name: experiment.name.unwrap_or_else(stem),
            seeds: experiment.seeds.unwrap_or(1),
            skipped_seeds: 0,
            sweep_label: experiment.sweep.map(|sweep| sweep.label.unwrap_or(sweep.field)),
            cases,
            outline,
            files,
        })
    }

    /// Keeps only the variants with these names.
    pub fn only(mut self, variants: &[&str]) -> Result<Scenario> {
        if let Some(unknown) = variants.iter().find(|name| self.cases.iter().all(|case| case.variant != **name)) {
            let mut known: Vec<&str> = self.cases.iter().map(|case| case.variant.as_str()).collect();
            known.dedup();
            return Err(Error(format!("there is no variant {unknown:?}; use one of {known:?}")));
        }
        self.cases.retain(|case| variants.contains(&case.variant.as_str()));
        Ok(self)
    }

    /// Keeps only the run with this seed, for each case.
    ///
    /// ```
    /// let text = "{seeds: 9, nodes: [{resources: {cpu: 1}}], schedulers: [{name: batch}], workloads: []}";
    /// let scenario = omega_sim::Scenario::parse("s.yaml", text, &[])?.only_seed(7);
    /// assert_eq!((scenario.run_count(), omega_sim::Simulator::new().run(&scenario)?.cases[0].runs[0].seed), (1, 7));
    /// # Ok::<(), omega_sim::Error>(())
    /// ```
    pub fn only_seed(self, seed: u64) -> Scenario {
        Scenario { seeds: 1, skipped_seeds: seed.wrapping_sub(1), ..self }
    }

    /// Returns the number of its cases times that of its seeds.
    pub fn run_count(&self) -> u64 {
        self.seeds.saturating_mul(self.cases.len() as u64)
    }
}

impl Simulator {
    /// Runs every case of the scenario with each of its seeds.
    pub fn run(&self, scenario: &Scenario) -> Result<Report> {
        let Scenario { cases, outline, files, .. } = scenario;
        let set_up = |case: &Variation, seed| {
            setup::build(self, &case.spec, files, seed).map_err(|invalid| locate(outline, &case.settings, invalid))
        };
        // All cases are checked first, so that a mistake in the last one is found before any has run.
        for case in cases {
            design::build(self, &case.spec).map_err(|invalid| locate(outline, &case.settings, invalid))?;
        }
        let runs = self.in_parallel(cases, scenario.seeds, |case, seed, progress| {
            engine::run(set_up(case, seed.wrapping_add(scenario.skipped_seeds))?, self.details, progress)
        })?;
        let cases = cases.iter().zip(runs).map(|(case, runs)| Case::new(&case.variant, case.value.clone(), runs));
        Ok(Report::new(&scenario.name, scenario.sweep_label.clone(), cases.collect(), files.warnings.clone()))
    }
}

/// The name of a variant, a value of the sweep, and what the two set.
type Combination = (String, Option<Value>, Vec<Setting>);

fn combinations(Experiment { variants, sweep, .. }: &Experiment) -> Result<Vec<Combination>, Invalid> {
    let setting = |field: &str, value: &Value, origin| Setting {
        field: field.into(),
        value: value.clone(),
        origin: Some(origin),
    };
    let values = sweep.as_ref().map_or(1, |sweep| sweep.values.len());
    if !(1..=MAX_CASES).contains(&values.saturating_mul(variants.len().max(1))) {
        let remedy = format!("give values and variants that come to 1 to {MAX_CASES} cases");
        return Err(Invalid::new("there are no cases, or too many", remedy).under("sweep.values"));
    }
    let mut named: Vec<(String, Vec<Setting>)> = Vec::new();
    for (index, variant) in variants.iter().enumerate() {
        if named.iter().any(|(name, _)| *name == variant.name) {
            return Err(
                Invalid::new("two variants have this name", "rename one").under(&format!("variants[{index}].name"))
            );
        }
        let own =
            variant.set.iter().map(|(field, value)| setting(field, value, format!("variants[{index}].set.{field}")));
        named.push((variant.name.clone(), own.collect()));
    }
    named.resize(named.len().max(1), Default::default());
    let with_values = |(name, settings): &(String, Vec<Setting>)| match sweep {
        None => vec![(name.clone(), None, settings.clone())],
        Some(sweep) => Vec::from_iter(sweep.values.iter().enumerate().map(|(index, value)| {
            let swept = setting(&sweep.field, value, format!("sweep.values[{index}]"));
            (name.clone(), Some(value.clone()), [&settings[..], &[swept]].concat())
        })),
    };
    Ok(named.iter().flat_map(with_values).collect())
}

impl Setting {
    fn parse(text: &str) -> Result<Setting> {
        let (field, value) =
            text.split_once('=').ok_or_else(|| Error(format!("{text:?} is not of the form FIELD=VALUE")))?;
        let value = Outline::read(text, value.as_bytes()).map(|outline| outline.value);
        let is_unset = ["=", "=null"].iter().any(|end| text.len() == field.len() + end.len() && text.ends_with(end));
        Ok(Setting { field: field.into(), value: if is_unset { Value::Null } else { value? }, origin: None })
    }

    fn apply(&self, root: &mut Value) -> Result<(), Invalid> {
        let mut place = root;
        for (depth, part) in self.field.split(['.', '[']).enumerate() {
            let index = part.strip_suffix(']').and_then(|index| index.parse::<usize>().ok());
            let child = match index {
                Some(index) => place.get_mut(index),
                None if depth < MAX_FIELD_DEPTH && (place.is_object() || place.is_null()) => Some(&mut place[part]),
                None => None,
            };
            place = child.ok_or_else(|| {
                let problem = format!("there is no such field to set to {}", plain(&self.value));
                Invalid::new(problem, "name one like schedulers[0].perJob").under(&self.field)
            })?;
        }
        *place = self.value.clone();
        Ok(())
    }
}

fn deserialize<T: DeserializeOwned>(value: Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let message = error.inner().to_string();
        let (problem, remedy) = match (message.split_once("; "), message.split_once(", expected ")) {
            (Some((problem, remedy)), _) => (problem, remedy.to_owned()),
            (_, Some((problem, expected))) => (problem, format!("write {expected}")),
            _ => (message.as_str(), if message.starts_with("missing") { "add it" } else { "" }.into()),
        };
        let remedy =
            ["usize", "u64", "u32"].iter().fold(remedy, |it, name| it.replace(name, "a whole number from 0 on"));
        let mut invalid = Invalid::new(problem, remedy.replace("i32", "a whole number").replace("f64", "a number"));
        invalid.field = error.path().to_string().trim_start_matches('.').into();
        invalid
    })
}

fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Returns the error with its line, which is that of the field or of the setting that replaced the field.
fn locate(outline: &Outline, settings: &[Setting], Invalid { field, problem, remedy, .. }: Invalid) -> Error {
    let is_unknown = problem.starts_with("unknown field");
    let setting =
        settings.iter().rfind(|it| is_within(&field, &it.field) || (is_unknown && is_within(&it.field, &field)));
    match setting.map(|setting| setting.origin.as_deref()) {
        Some(None) => Error::at("--set", 0, &field, problem, remedy),
        origin => {
            Error::at(outline.source(), outline.line_of(origin.flatten().unwrap_or(&field)), &field, problem, remedy)
        }
    }
}
