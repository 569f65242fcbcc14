//! Where a scheduler wants a pod, and what it wants the journal to remember of its reasons.

use std::sync::Arc;

use crate::limits::{MAX_FALLBACKS, MAX_LABEL_BYTES, MAX_SCORES};
use crate::{Invalid, Labels, Revision, Uid};

/// A node for a pod, with options. A node's id converts into one, and it is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    node: Uid,
    options: Option<Arc<ChoiceOptions>>,
}

/// For the crates that encode a choice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChoiceOptions {
    pub fallbacks: Vec<Uid>,
    pub devices: Vec<u16>,
    pub untouched_since: Option<Revision>,
    /// Numbers, as text.
    pub scores: Labels,
}

impl From<Uid> for Choice {
    fn from(node: Uid) -> Choice {
        Choice { node, options: None }
    }
}

impl Choice {
    /// The node with this id, with no options.
    pub fn new(node: Uid) -> Choice {
        node.into()
    }

    /// The node that is wanted most.
    pub fn node(&self) -> Uid {
        self.node
    }

    fn with(mut self, edit: impl FnOnce(&mut ChoiceOptions)) -> Choice {
        edit(Arc::make_mut(self.options.get_or_insert_default()));
        self
    }

    /// If a rival has taken the room, the store tries these nodes in order, which saves a round trip.
    ///
    /// It keeps the first eight. They hold only for a placement that commits by itself, and so not in a gang.
    pub fn or(self, fallbacks: impl IntoIterator<Item = Uid>) -> Choice {
        self.with(|options| {
            options.fallbacks.extend(fallbacks.into_iter().take(MAX_FALLBACKS.saturating_sub(options.fallbacks.len())))
        })
    }

    /// Takes these GPUs of the first node, counted from zero, instead of the fullest that have room.
    pub fn devices(self, devices: impl IntoIterator<Item = u16>) -> Choice {
        self.with(|options| options.devices = devices.into_iter().collect())
    }

    /// Asks for the coarse conflict test: a node is refused, even if the pod still fits, when another author has
    /// edited it, or placed or stopped one of its pods, after `revision`.
    pub fn if_untouched_since(self, revision: Revision) -> Choice {
        self.with(|options| options.untouched_since = Some(revision))
    }

    /// Puts figures into the journal, for `omega why` to show. It keeps 16, to three decimals.
    pub fn scores<'a>(self, scores: impl IntoIterator<Item = (&'a str, f64)>) -> Choice {
        // Rounding keeps the text short, and the limits keep it from failing the placement.
        let text = |score: f64| ((score.clamp(-1e15, 1e15) * 1e3).round() / 1e3).to_string();
        let scores = scores.into_iter().take(MAX_SCORES);
        let scores = scores.map(|(name, score)| (&name[..name.floor_char_boundary(MAX_LABEL_BYTES)], text(score)));
        self.with(|options| options.scores = scores.collect())
    }
}

#[doc(hidden)]
impl Choice {
    pub fn from_parts(node: Uid, options: ChoiceOptions) -> Choice {
        let is_plain = options.fallbacks.is_empty()
            && options.devices.is_empty()
            && options.untouched_since.is_none()
            && options.scores.is_empty();
        Choice { node, options: (!is_plain).then(|| Arc::new(options)) }
    }

    pub fn options(&self) -> Option<&ChoiceOptions> {
        self.options.as_deref()
    }

    pub fn fallbacks(&self) -> &[Uid] {
        self.options().map_or(&[], |options| &options.fallbacks)
    }

    pub fn without_fallbacks(self) -> Choice {
        if self.fallbacks().is_empty() { self } else { self.with(|options| options.fallbacks.clear()) }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let Some(ChoiceOptions { fallbacks, scores, .. }) = self.options() else { return Ok(()) };
        if fallbacks.len() > MAX_FALLBACKS {
            return Err(Invalid::new(format!("names more than {MAX_FALLBACKS} fallback nodes"), "name fewer"));
        }
        if scores.iter().len() > MAX_SCORES
            || scores.iter().any(|(name, it)| name.len().max(it.len()) > MAX_LABEL_BYTES)
        {
            return Err(Invalid::new(format!("has more than {MAX_SCORES} scores, or a long one"), "attach less"));
        }
        Ok(())
    }
}
