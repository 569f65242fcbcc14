//! Reads a scheduler's settings in a scenario as the flags that it takes in a live cell.

use omega_cell::Invalid;
use omega_core::clap::{ArgMatches, Command, Error};
use serde_json::{Map, Value};

/// The value of each flag, by its name without the dashes.
pub type Settings = Map<String, Value>;

fn words(command: &Command, flag: &str, value: &Value) -> Vec<String> {
    let is_switch = command.get_arguments().any(|it| it.get_long() == Some(flag) && !it.get_action().takes_values());
    match value {
        Value::Null => Vec::new(),
        Value::Bool(is_set) if is_switch => Vec::from_iter(is_set.then(|| format!("--{flag}"))),
        Value::Array(values) => values.iter().flat_map(|value| words(command, flag, value)).collect(),
        Value::String(text) => vec![format!("--{flag}={text}")],
        other => vec![format!("--{flag}={other}")],
    }
}

/// Returns the flag that a setting means. It may also be named as its field or parameter is, with underscores.
fn long_name(command: &Command, setting: &str) -> String {
    command
        .get_arguments()
        .find(|flag| flag.get_id() == setting)
        .and_then(|flag| flag.get_long())
        .unwrap_or(setting)
        .into()
}

pub fn parse<Given>(
    flags: Command,
    settings: &Settings,
    read: impl Fn(&ArgMatches) -> Result<Given, Error>,
) -> Result<Given, Invalid> {
    let command = flags.no_binary_name(true).disable_help_flag(true);
    let settings =
        &Settings::from_iter(settings.iter().map(|(flag, value)| (long_name(&command, flag), value.clone())));
    let known = Vec::from_iter(command.get_arguments().filter_map(|flag| flag.get_long()));
    let remedy = match known.is_empty() {
        true => "the policy has no settings, so leave them out".into(),
        false => format!("the policy's settings are {}", known.join(", ")),
    };
    if let Some(unknown) = settings.keys().find(|flag| !known.contains(&flag.as_str())) {
        return Err(Invalid::new("there is no such setting", remedy).under(unknown));
    }
    let matches =
        command.clone().try_get_matches_from(settings.iter().flat_map(|(flag, value)| words(&command, flag, value)));
    matches.and_then(|matches| read(&matches)).map_err(|error| {
        let message = error.to_string();
        let problem = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Invalid::new(Vec::from_iter(problem.split_whitespace()).join(" "), remedy)
    })
}
