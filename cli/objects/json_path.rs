//! The part of JSONPath that picks one value: `.a.b`, `.a\.b`, `[0]` and `[?(@.type=="Ready")]`.

use omega_api::json::items;
use serde_json::Value;

use crate::output::text::plain;

#[derive(Clone, Debug)]
pub struct JsonPath {
    pub text: String,
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Field(String),
    Index(usize),
    FirstWith { field: String, value: String },
}

impl JsonPath {
    pub fn parse(text: &str) -> Option<JsonPath> {
        let (mut steps, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let (step, after) = match rest.strip_prefix('[') {
                Some(inside) => inside.split_once(']').and_then(|(inside, after)| Some((bracket(inside)?, after)))?,
                None => field(rest.strip_prefix('.')?)?,
            };
            steps.push(step);
            rest = after;
        }
        (!steps.is_empty()).then(|| JsonPath { text: text.into(), steps })
    }

    pub fn is_in_status(&self) -> bool {
        self.steps[0] == Step::Field("status".into())
    }

    pub fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        let found = self.steps.iter().try_fold(root, |parent, step| match step {
            Step::Field(name) => parent.get(name),
            Step::Index(index) => parent.get(index),
            Step::FirstWith { field, value } => items(parent).find(|item| plain(&item[field]) == *value),
        });
        found.filter(|value| !value.is_null())
    }
}

fn field(text: &str) -> Option<(Step, &str)> {
    let ends_field = |(at, character): &(usize, char)| matches!(character, '.' | '[') && !text[..*at].ends_with('\\');
    let (name, rest) = text.split_at(text.char_indices().find(ends_field).map_or(text.len(), |(at, _)| at));
    (!name.is_empty()).then(|| (Step::Field(name.replace('\\', "")), rest))
}

fn bracket(inside: &str) -> Option<Step> {
    let Some(filter) = inside.strip_prefix("?(@.") else { return inside.parse().ok().map(Step::Index) };
    let (field, value) = filter.strip_suffix(')')?.split_once("==")?;
    Some(Step::FirstWith { field: field.trim().into(), value: value.trim().trim_matches(['"', '\'']).into() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn picks_one_value() {
        let root = json!({"a": {"b.c": 1, "list": [{"type": "x", "n": 2}, {"type": "y", "n": 3}]}});
        for (path, expected) in
            [(r".a.b\.c", Some(1)), (".a.list[0].n", Some(2)), (r#".a.list[?(@.type=="y")].n"#, Some(3)), (".z", None)]
        {
            assert_eq!(JsonPath::parse(path).unwrap().find(&root).and_then(Value::as_u64), expected, "{path}");
        }
        for malformed in ["", "a", ".a..b", ".a[", ".a[*]", ".a[?(@.b)]"] {
            assert!(JsonPath::parse(malformed).is_none(), "{malformed}");
        }
    }
}
