//! Reads JSON into the model's structs, either strictly or leniently.
//!
//! Both ways differ from `serde_json` in two points. A field that is null counts as absent, as it does in Kubernetes.
//! And a struct is read only from a map: serde would also take a list of its fields in order, in which the rules of
//! the cell would see none of them.

use std::cell::RefCell;
use std::collections::HashSet;

use omega_cell::Object;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Value};

/// Reads `value`, or says which field has the wrong type.
pub(crate) fn read_strictly<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(Reader { value, mistyped: None }).map_err(|error| error.to_string())
}

/// Reads `value`, and takes each field that has the wrong type as absent.
pub(crate) fn read_leniently<T: DeserializeOwned + Default>(value: &Value) -> T {
    let mistyped = Mistyped::default();
    let read = || T::deserialize(Reader { value, mistyped: Some(&mistyped) }).unwrap_or_default();
    // serde names the type that it wants only when it is too late to leave the field out. So the first reading notes
    // the mistyped fields, and a second one skips them.
    let first = read();
    let is_well_typed = mistyped.borrow().is_empty();
    if is_well_typed { first } else { read() }
}

/// Reads an object's status leniently. A well-formed one is read straight from its text, which is faster.
pub(super) fn read_status<T: DeserializeOwned + Default>(object: &Object) -> T {
    object.status().parse().unwrap_or_else(|_| read_leniently(&object.status().to_value()))
}

/// Returns the `spec` of an object's body.
pub(super) fn spec_json(object: &Object) -> Value {
    take_field(&mut object.body().to_value(), "spec")
}

/// Moves a field out of a map, so that a large one is not copied. It is null if there is none.
pub(super) fn take_field(map: &mut Value, field: &str) -> Value {
    map.get_mut(field).map(Value::take).unwrap_or_default()
}

/// The addresses of the values that were found to have the wrong type.
type Mistyped = RefCell<HashSet<*const Value>>;

#[derive(Clone, Copy)]
struct Reader<'a> {
    value: &'a Value,
    /// This is `None` in a strict reading, where a wrong type is an error.
    mistyped: Option<&'a Mistyped>,
}

impl<'a> Reader<'a> {
    /// Returns whether a placeholder must be read instead of this value, and if so notes the value as mistyped.
    fn needs_placeholder(self, has_right_type: bool) -> bool {
        let Some(mistyped) = self.mistyped.filter(|_| !has_right_type) else { return false };
        mistyped.borrow_mut().insert(self.value);
        true
    }

    fn is_absent(self) -> bool {
        let address = std::ptr::from_ref(self.value);
        self.value.is_null() || self.mistyped.is_some_and(|mistyped| mistyped.borrow().contains(&address))
    }

    fn child(self, value: &'a Value) -> Reader<'a> {
        Reader { value, ..self }
    }

    fn unsigned<V: Visitor<'a>>(self, max: u64, visitor: V) -> Result<V::Value, Error> {
        if self.needs_placeholder(self.value.as_u64().is_some_and(|number| number <= max)) {
            return visitor.visit_u64(0);
        }
        self.value.deserialize_u64(visitor)
    }
}

impl<'a> IntoDeserializer<'a, Error> for Reader<'a> {
    type Deserializer = Reader<'a>;

    fn into_deserializer(self) -> Reader<'a> {
        self
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_absent() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.needs_placeholder(self.value.is_boolean()) {
            return visitor.visit_bool(false);
        }
        self.value.deserialize_bool(visitor)
    }

    fn deserialize_u16<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.unsigned(u16::MAX.into(), visitor)
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.unsigned(u32::MAX.into(), visitor)
    }

    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.unsigned(u64::MAX, visitor)
    }

    fn deserialize_i64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.needs_placeholder(self.value.is_i64()) {
            return visitor.visit_i64(0);
        }
        self.value.deserialize_i64(visitor)
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.needs_placeholder(self.value.is_string()) {
            return visitor.visit_str("");
        }
        self.value.deserialize_str(visitor)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let word = self.value.as_str();
        let is_known = word.is_some_and(|word| variants.contains(&word));
        match word {
            _ if self.needs_placeholder(is_known) => visitor.visit_enum(variants[0].into_deserializer()),
            Some(word) => visitor.visit_enum(word.into_deserializer()),
            None => self.value.deserialize_str(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if !self.value.is_array() && !self.needs_placeholder(false) {
            return self.value.deserialize_seq(visitor);
        }
        let items = self.value.as_array().into_iter().flatten();
        visitor.visit_seq(SeqDeserializer::new(items.map(|item| self.child(item))))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if !self.value.is_object() && !self.needs_placeholder(false) {
            return self.value.deserialize_map(visitor);
        }
        let entries = self.value.as_object().into_iter().flatten();
        let fields = entries.map(|(name, value)| (name.as_str(), self.child(value)));
        visitor.visit_map(MapDeserializer::new(fields.filter(|(_, field)| !field.is_absent())))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    // The model has no field of these types. One that is added needs a method above, or it cannot be read leniently.
    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 u8 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{PodSpec, ReplicatedSpec, RestartPolicy};

    #[test]
    fn a_null_field_is_absent_and_an_unknown_one_is_ignored() {
        let spec = json!({"containers": [{"name": "c", "args": null}], "hostPID": null, "future": [1]});
        assert_eq!(read_strictly::<PodSpec>(&spec), read_strictly(&json!({"containers": [{"name": "c"}]})));
    }

    #[test]
    fn a_strict_reading_names_the_field() {
        for (spec, expected) in [
            (json!({"containers": [{"args": [1]}]}), "containers[0].args[0]: invalid type: integer"),
            (json!({"volumes": [["v", null, {"path": "/"}]]}), "volumes[0]: invalid type: sequence"),
            (json!({"restartPolicy": "Sometimes"}), "restartPolicy: unknown variant"),
            (json!({"restartPolicy": {"Never": null}}), "restartPolicy: invalid type: map"),
            (json!({"containers": [{"ports": [{"hostPort": 70_000}]}]}), "containers[0].ports[0].hostPort: invalid"),
        ] {
            let error = read_strictly::<PodSpec>(&spec).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_lenient_reading_loses_only_the_mistyped_fields() {
        let container =
            json!({"name": "c", "image": 1, "args": "a", "ports": [{"hostPort": 70_000}], "livenessProbe": 1});
        let spec = json!({"containers": [container], "restartPolicy": "Sometimes", "hostPID": 1, "hostname": "h"});
        let rest = json!({"containers": [{"name": "c", "ports": [{}]}], "hostname": "h"});
        let read: PodSpec = read_leniently(&spec);
        assert_eq!(read.restart_policy, RestartPolicy::Always);
        assert_eq!(Ok(read), read_strictly(&rest));

        for spec in [json!({"replicas": "3"}), json!({"replicas": -1}), json!([3]), json!("3")] {
            assert_eq!(ReplicatedSpec::from_json(spec).replicas, None);
        }
    }
}
