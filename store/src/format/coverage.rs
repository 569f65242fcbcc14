//! Finds which stored types and variants are declared, and which of them the golden samples use.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Error;

use serde::{Serialize, Serializer, ser};

thread_local! {
    static SEEN: RefCell<BTreeSet<String>> = RefCell::default();
}

/// Encodes as the store does, and notes the names that the value uses.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    value.serialize(Noter).unwrap();
    super::encode(value)
}

/// Returns the structs, such as `Key`, and the variants, such as `Part::Spec`, that `work` encodes.
pub fn names_encoded(work: impl FnOnce()) -> BTreeSet<String> {
    SEEN.take();
    work();
    SEEN.take()
}

/// Returns the structs and variants that `source` declares. It must be laid out as rustfmt does.
pub fn names_declared(source: &str) -> Vec<String> {
    let word = |text: &str| String::from_iter(text.chars().take_while(char::is_ascii_alphanumeric));
    let (mut names, mut open_enum) = (Vec::new(), None);
    for line in source.lines() {
        names.extend(line.strip_prefix("pub struct ").map(word));
        match (line.strip_prefix("    "), &open_enum) {
            (Some(variant), Some(name)) if variant.starts_with(char::is_uppercase) => {
                names.push(format!("{name}::{}", word(variant)));
            }
            (None, _) if !line.is_empty() => open_enum = line.strip_prefix("pub enum ").map(word),
            _ => {}
        }
    }
    names
}

struct Noter;

fn note(parts: &[&str]) -> Result<Noter, Error> {
    SEEN.with_borrow_mut(|seen| seen.insert(parts.join("::")));
    Ok(Noter)
}

/// Defines methods of `Serializer`, each from its arguments, its result type and its body.
macro_rules! methods {
    ($($method:ident($($name:tt: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        fn $method(self, $($name: $type),*) -> Result<$result, Error> {
            $body
        }
    )*};
    ($($method:ident($type:ty))*) => {
        methods! { $($method(_: $type) -> () = Ok(());)* }
    };
}

impl Serializer for Noter {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Noter;
    type SerializeTuple = Noter;
    type SerializeTupleStruct = Noter;
    type SerializeTupleVariant = Noter;
    type SerializeMap = ser::Impossible<(), Error>;
    type SerializeStruct = Noter;
    type SerializeStructVariant = Noter;

    methods! {
        serialize_bool(bool) serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_u8(u8)
        serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_f32(f32) serialize_f64(f64)
        serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
    }

    methods! {
        serialize_none() -> () = Ok(());
        serialize_unit() -> () = Ok(());
        serialize_seq(_: Option<usize>) -> Noter = Ok(Noter);
        serialize_tuple(_: usize) -> Noter = Ok(Noter);
        serialize_map(_: Option<usize>) -> Self::SerializeMap = Err(Error);
        serialize_unit_struct(name: &str) -> () = note(&[name]).map(drop);
        serialize_tuple_struct(name: &str, _: usize) -> Noter = note(&[name]);
        serialize_struct(name: &str, _: usize) -> Noter = note(&[name]);
        serialize_unit_variant(name: &str, _: u32, variant: &str) -> () = note(&[name, variant]).map(drop);
        serialize_tuple_variant(name: &str, _: u32, variant: &str, _: usize) -> Noter = note(&[name, variant]);
        serialize_struct_variant(name: &str, _: u32, variant: &str, _: usize) -> Noter = note(&[name, variant]);
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    /// Skips `Name`, which is the cell's string type and not a stored type.
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Result<(), Error> {
        value.serialize(if name == "Name" { self } else { note(&[name])? })
    }

    fn serialize_newtype_variant<T>(self, name: &str, _: u32, variant: &str, value: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(note(&[name, variant])?)
    }
}

macro_rules! compounds {
    ($($compound:ident::$method:ident($($key:ty)?))*) => {$(
        impl ser::$compound for Noter {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $key,)? value: &T) -> Result<(), Error> {
                value.serialize(Noter)
            }

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element() SerializeTuple::serialize_element()
    SerializeTupleStruct::serialize_field() SerializeTupleVariant::serialize_field()
    SerializeStruct::serialize_field(&str) SerializeStructVariant::serialize_field(&str)
}
