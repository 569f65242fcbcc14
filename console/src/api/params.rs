//! The query parameters of a request. None of them is ignored.

use std::str::FromStr;

use crate::failure::{Answer, Failure};

pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn new(pairs: Vec<(String, String)>) -> Params {
        Params(pairs)
    }

    pub fn allow_only(&self, names: &[&str]) -> Answer<()> {
        for (index, (name, _)) in self.0.iter().enumerate() {
            if !names.contains(&name.as_str()) {
                return Err(Failure::bad_request(format!("{name:?} is no filter here; use {}", names.join(", "))));
            } else if self.0[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Failure::bad_request(format!("{name} is given twice; give it once")));
            }
        }
        Ok(())
    }

    /// Returns a parameter's value, which is empty if it is not given.
    pub fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value.trim())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Answer<Option<T>> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        let bad = |text| Failure::bad_request(format!("{name}: {text:?} is not a whole number in range"));
        text.map(|text| text.parse().map_err(|_| bad(text))).transpose()
    }

    /// Returns a parameter's value, which must be empty or one of `words`.
    pub fn choice(&self, name: &str, words: &[&str]) -> Answer<&str> {
        match self.text(name) {
            word if word.is_empty() || words.contains(&word) => Ok(word),
            word => Err(Failure::bad_request(format!("{name}: {word:?} is none of {}", words.join(", ")))),
        }
    }

    /// Returns how many rows come before the page that is asked for.
    pub fn offset(&self, page_rows: usize) -> Answer<usize> {
        Ok(self.number::<usize>("page")?.unwrap_or(1).saturating_sub(1).saturating_mul(page_rows))
    }
}
