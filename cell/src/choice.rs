//! Where a scheduler wants a pod, and what it wants the journal to remember of its reasons.

use std::sync::Arc;

use crate::limits::{MAX_FALLBACKS, MAX_LABEL_BYTES, MAX_SCORES};
use crate::{Invalid, Labels, Revision, Uid};

/// A node for a pod, with options. A node's id converts into one, and it is cheap to clone.
///
/// ```
/// use omega_client::Choice;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=1").add_node("n2 cpu=1").add_pod("a cpu=1").force_conflict();
/// cell.round("mine", |plan| {
///     let (first, second) = (plan.cell().nodes()[0].id(), plan.cell().nodes()[1].id());
///     let choice = Choice::new(first).or([second]);
///     assert_eq!(choice.node(), first);
///     plan.place(&plan.ready()[0], choice).unwrap();
/// });
/// assert_eq!(cell.node_of("a"), Some("n2"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    node: Uid,
    options: Option<Arc<ChoiceOptions>>,
}

/// The options of a [`Choice`], for the crates that encode one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChoiceOptions {
    pub fallbacks: Vec<Uid>,
    pub devices: Vec<u16>,
    pub untouched_since: Option<Revision>,
    /// The scores, with each number written as text.
    pub scores: Labels,
}

impl From<Uid> for Choice {
    fn from(node: Uid) -> Choice {
        Choice { node, options: None }
    }
}

impl Choice {
    /// Returns a choice of the node with this id, with no options.
    pub fn new(node: Uid) -> Choice {
        node.into()
    }

    /// Returns the node that is wanted most.
    pub fn node(&self) -> Uid {
        self.node
    }

    fn with(mut self, edit: impl FnOnce(&mut ChoiceOptions)) -> Choice {
        edit(Arc::make_mut(self.options.get_or_insert_default()));
        self
    }

    /// Adds fallback nodes. If a rival has taken the room, the store tries them in order, which saves a round trip.
    ///
    /// Only the first eight are kept. They apply only to a placement that commits by itself, and so not in a gang.
    pub fn or(self, fallbacks: impl IntoIterator<Item = Uid>) -> Choice {
        self.with(|options| {
            options.fallbacks.extend(fallbacks.into_iter().take(MAX_FALLBACKS.saturating_sub(options.fallbacks.len())))
        })
    }

    /// Takes these GPUs of the first node, counted from zero, instead of the fullest that have room.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Choice, Group};
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 nvidia.com/gpu=4").add_pod("a nvidia.com/gpu=2");
    /// let choice = Choice::new(cell.object("Node", "n1").uid()).devices([2, 3]);
    /// let committed = cell.commit(Group::new().place(cell.pod("a").uid(), choice)).unwrap();
    /// assert_eq!(*committed.placed[0].devices, [2, 3]);
    /// ```
    pub fn devices(self, devices: impl IntoIterator<Item = u16>) -> Choice {
        self.with(|options| options.devices = devices.into_iter().collect())
    }

    /// Asks for the coarse conflict test: a node is refused, even if the pod still fits, when another author has
    /// edited it, or placed or stopped one of its pods, after `revision`.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Choice, Rule};
    ///
    /// let mut cell = TestCell::new();
    /// let seen = cell.add_node("n1 cpu=8").add_pod("a cpu=1").state().revision();
    /// cell.add_pod("b cpu=1 node=n1");
    /// let choice = Choice::new(cell.object("Node", "n1").uid()).if_untouched_since(seen);
    /// let placed = cell.round("mine", |plan| plan.place(&plan.ready()[0], choice));
    /// assert_eq!(placed.unwrap_err().rule(), Rule::Version);
    /// ```
    pub fn if_untouched_since(self, revision: Revision) -> Choice {
        self.with(|options| options.untouched_since = Some(revision))
    }

    /// Attaches scores for the journal, which `omega why` shows. The first 16 are kept, rounded to three decimals.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Choice, Group};
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1").add_pod("a");
    /// let choice = Choice::new(cell.object("Node", "n1").uid()).scores([("warmth", 0.75)]);
    /// cell.commit(Group::new().place(cell.pod("a").uid(), choice)).unwrap();
    /// let entry = cell.journal().pop().unwrap();
    /// assert_eq!(entry.groups().next().unwrap().steps()[0].scores().next(), Some(("warmth", 0.75)));
    /// ```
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
