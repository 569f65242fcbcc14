//! The settings of a Python scheduler, as flags that a command line and a scenario both give.

use clap::{Arg, ArgMatches, Command, value_parser};
use pyo3::prelude::*;
use serde_json::{Map, Value, json};

/// One parameter of a scheduler. `omega/_schedulers.py` reads them from its signature.
#[derive(Clone, FromPyObject)]
pub struct Flag {
    pub name: String,
    /// It is `bool`, `int`, `float` or `str`.
    kind: String,
    /// The default as Python prints it, or `None` if the flag must be given.
    default: Option<String>,
}

/// The values that were given, by the names of their parameters.
pub type Settings = Map<String, Value>;

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("write a number")
}

impl Flag {
    pub fn long(&self) -> String {
        self.name.replace('_', "-")
    }

    fn to_arg(&self) -> Arg {
        let arg = Arg::new(&self.name).long(self.long()).value_name(self.kind.to_uppercase());
        let arg = match &self.default {
            Some(default) => arg.help(format!("[default: {default}]")),
            None => arg.required(true),
        };
        match self.kind.as_str() {
            "bool" => {
                arg.value_parser(value_parser!(bool)).num_args(0..=1).require_equals(true).default_missing_value("true")
            }
            "int" => arg.value_parser(value_parser!(i64)).allow_negative_numbers(true),
            "float" => arg.value_parser(finite).allow_negative_numbers(true),
            _ => arg,
        }
    }

    fn value_in(&self, matches: &ArgMatches) -> Option<Value> {
        match self.kind.as_str() {
            "bool" => matches.get_one::<bool>(&self.name).map(|it| json!(it)),
            "int" => matches.get_one::<i64>(&self.name).map(|it| json!(it)),
            "float" => matches.get_one::<f64>(&self.name).map(|it| json!(it)),
            _ => matches.get_one::<String>(&self.name).map(|it| json!(it)),
        }
    }
}

pub fn add_to(command: Command, flags: &[Flag]) -> Command {
    command.next_help_heading("The scheduler's settings").args(flags.iter().map(Flag::to_arg))
}

pub fn read(flags: &[Flag], matches: &ArgMatches) -> Settings {
    flags.iter().filter_map(|flag| Some((flag.name.clone(), flag.value_in(matches)?))).collect()
}
