//! Reads a scheduler's settings in a scenario as the flags that it takes in a live cell.

use omega_cell::Invalid;
use omega_core::clap::{Args, Command};
use serde_json::{Map, Value};

/// The value of each flag, by its name without the dashes.
pub type Settings = Map<String, Value>;

fn words(flag: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::Bool(true) => vec![format!("--{flag}")],
        Value::Array(values) => values.iter().flat_map(|value| words(flag, value)).collect(),
        Value::String(text) => vec![format!("--{flag}={text}")],
        other => vec![format!("--{flag}={other}")],
    }
}

pub fn parse<Flags: Args>(settings: &Settings) -> Result<Flags, Invalid> {
    let command = Flags::augment_args(Command::new("policy").no_binary_name(true).disable_help_flag(true));
    let known = Vec::from_iter(command.get_arguments().filter_map(|flag| flag.get_long()));
    let remedy = format!("the policy's settings are {}", known.join(", "));
    if let Some(unknown) = settings.keys().find(|flag| !known.contains(&flag.as_str())) {
        return Err(Invalid::new("there is no such setting", remedy).under(unknown));
    }
    let matches = command.try_get_matches_from(settings.iter().flat_map(|(flag, value)| words(flag, value)));
    matches.and_then(|matches| Flags::from_arg_matches(&matches)).map_err(|error| {
        let message = error.to_string();
        let problem = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Invalid::new(Vec::from_iter(problem.split_whitespace()).join(" "), remedy)
    })
}
