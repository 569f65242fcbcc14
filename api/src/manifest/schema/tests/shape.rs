//! Finds out which JSON a Rust type reads, by watching what its `Deserialize` asks for.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

/// The path's step into the items of a list or the values of a map.
pub const ITEM: &str = "*";

/// What a type asks for at one place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Struct(&'static [&'static str]),
    /// A struct around one value, with its name, such as `Quantity` or `Time`.
    Newtype(&'static str),
    Enum(&'static [&'static str]),
    List,
    Map,
    Text,
    Bool,
    Int32,
    OtherInt,
    /// It takes more than one type of JSON.
    Any,
}

/// Returns what `T` asks for at the end of `path`.
pub fn shape_at<T: DeserializeOwned>(path: &[&'static str]) -> Shape {
    match T::deserialize(Tracer(path)) {
        Err(Stop::Found(shape)) => shape,
        Err(Stop::Failed(message)) => panic!("at {path:?}: {message}"),
        Ok(_) => panic!("at {path:?}: nothing was asked for"),
    }
}

/// The error with which a [`Tracer`] ends the reading.
#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("found {0:?}")]
    Found(Shape),
    #[error("{0}")]
    Failed(String),
}

impl de::Error for Stop {
    fn custom<T: fmt::Display>(message: T) -> Stop {
        Stop::Failed(message.to_string())
    }
}

/// Pretends to be JSON that has only the fields on a path, and stops at the path's end.
struct Tracer<'a>(&'a [&'static str]);

impl<'de> IntoDeserializer<'de, Stop> for Tracer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Tracer<'_> {
    fn enter_map<'de, V: Visitor<'de>>(self, shape: Shape, visitor: V) -> Result<V::Value, Stop> {
        let (key, rest) = self.0.split_first().ok_or(Stop::Found(shape))?;
        visitor.visit_map(MapDeserializer::new([(*key, Tracer(rest))].into_iter()))
    }
}

macro_rules! stop_at {
    ($($method:ident => $shape:ident),+) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
            Err(Stop::Found(Shape::$shape))
        }
    )+};
}

impl<'de> Deserializer<'de> for Tracer<'_> {
    type Error = Stop;

    stop_at! {
        deserialize_any => Any, deserialize_bool => Bool, deserialize_str => Text, deserialize_string => Text,
        deserialize_i32 => Int32, deserialize_i64 => OtherInt,
        deserialize_u16 => OtherInt, deserialize_u32 => OtherInt, deserialize_u64 => OtherInt
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, _: V) -> Result<V::Value, Stop> {
        Err(Stop::Found(Shape::Newtype(name)))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Stop> {
        Err(Stop::Found(Shape::Enum(variants)))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let (_, rest) = self.0.split_first().ok_or(Stop::Found(Shape::List))?;
        visitor.visit_seq(SeqDeserializer::new([Tracer(rest)].into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.enter_map(Shape::Map, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.enter_map(Shape::Struct(fields), visitor)
    }

    forward_to_deserialize_any! {
        i8 i16 u8 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}
