//! Checks that the typed model reads only fields of the schema, and with the schema's types.
//!
//! A field whose name is misspelt in the model would otherwise always have its default, without an error.

use std::any::type_name;
use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use super::shape::{ITEM, Shape, shape_at};
use crate::manifest::schema::Type;
use crate::manifest::schema::pod::POD_SPEC;
use crate::manifest::schema::workloads::*;
use crate::model::{CronJobSpec, JobSpec, PodScheduling, PodSpec, ReplicatedSpec};

/// What the comparison has found. A struct is known by its list of fields, and may serve several places in the schema,
/// so each of its fields has to be in only one of them.
#[derive(Default)]
struct Comparison {
    read: BTreeSet<(&'static [&'static str], &'static str)>,
    in_schema: BTreeSet<(&'static [&'static str], &'static str)>,
}

impl Comparison {
    fn compare<T: DeserializeOwned>(&mut self, path: &[&'static str], schema: Type) {
        let below = |step| [path, &[step]].concat();
        match (schema, shape_at::<T>(path)) {
            (Type::List(item), Shape::List) => self.compare::<T>(&below(ITEM), *item),
            (Type::Object(fields), Shape::Struct(names)) => {
                self.read.extend(names.iter().map(|name| (names, *name)));
                for field in fields.iter().filter(|field| names.contains(&field.name)) {
                    self.in_schema.insert((names, field.name));
                    self.compare::<T>(&below(field.name), field.shape);
                }
            }
            (Type::OneOf(choices), Shape::Enum(variants)) => {
                assert!(choices.iter().all(|choice| variants.contains(choice)), "{path:?} lacks one of {choices:?}");
            }
            (_, Shape::Any)
            | (Type::Text | Type::OneOf(_), Shape::Text)
            | (Type::Bool, Shape::Bool)
            | (Type::Int(..), Shape::OtherInt) => {}
            (_, shape) => panic!("{} reads {path:?} as {shape:?}, unlike the schema", type_name::<T>()),
        }
    }
}

#[test]
fn every_field_of_the_model_is_in_the_schema() {
    let mut comparison = Comparison::default();
    comparison.compare::<PodSpec>(&[], POD_SPEC);
    comparison.compare::<PodScheduling>(&[], POD_SPEC);
    comparison.compare::<JobSpec>(&[], JOB_SPEC);
    comparison.compare::<CronJobSpec>(&[], CRON_JOB_SPEC);
    for schema in [DEPLOYMENT_SPEC, REPLICA_SET_SPEC, REPLICATION_CONTROLLER_SPEC, STATEFUL_SET_SPEC, DAEMON_SET_SPEC] {
        comparison.compare::<ReplicatedSpec>(&[], schema);
    }
    let unknown = Vec::from_iter(comparison.read.difference(&comparison.in_schema));
    assert!(unknown.is_empty(), "the schema lacks these (struct, field) pairs: {unknown:?}");
}
