//! The reasons for which a search for room can fail.

use omega_cell::{Refusal, Rule};

/// Why [`Plan::preempt`](crate::Plan::preempt), [`Plan::hold_room`](crate::Plan::hold_room) or `policy::admit` did
/// nothing. It prints as words that suit [`Plan::leave_waiting`](crate::Plan::leave_waiting).
///
/// ```
/// use omega_client::WhyNot;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("first cpu=4 node=n1").add_pod("equal cpu=4");
/// let why_not = cell.round("mine", |plan| plan.preempt(&plan.ready()[0])).unwrap_err();
/// assert_eq!((why_not.as_str(), &why_not), ("outranks-none", &WhyNot::OutranksNone));
/// ```
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum WhyNot {
    /// No running pod is one that this pod may preempt.
    #[error("no running pod is one that it may preempt")]
    OutranksNone,
    /// No node would do, even without the pods that may be preempted.
    #[error("it would not fit even without the pods that it may preempt")]
    NoVictims,
    /// The evictions that would help are more than a disruption budget allows.
    #[error("a disruption budget protects the pods that are in its way")]
    Budget,
    /// This rule keeps the pod from every node, whatever is evicted.
    #[error("the rule {} keeps it from every node", .0.as_str())]
    Barred(Rule),
    /// The search is put off, as it is after one that needed more evictions than a transaction holds.
    #[error("the search for pods to evict is put off")]
    Paused,
    /// Fewer members wait than the gang lacks.
    #[error("too few members of its gang are waiting")]
    TooFewMembers,
    /// No arrangement was found for enough of the gang's members.
    #[error("too few members of its gang fit together, also with preemption")]
    GangDoesNotFit,
    /// The pod has not waited long enough, or no room has come free since it was last tried.
    #[error("it is not starving, so it holds no room yet")]
    NotStarving,
    /// The scheduler already holds room for as many jobs as it may.
    #[error("its scheduler already holds room for as many jobs as it may")]
    TooManyHolders,
    /// Too few nodes will ever have the room.
    #[error("too few nodes will have room for it, even when their pods end")]
    NoRoomToHold,
    /// The rules refused what the search had found.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl WhyNot {
    /// Returns a fixed word for programs and metrics, such as `no-victims`.
    pub fn as_str(&self) -> &'static str {
        match self {
            WhyNot::OutranksNone => "outranks-none",
            WhyNot::NoVictims => "no-victims",
            WhyNot::Budget => "budget",
            WhyNot::Barred(_) => "barred",
            WhyNot::Paused => "paused",
            WhyNot::TooFewMembers => "too-few-members",
            WhyNot::GangDoesNotFit => "gang-does-not-fit",
            WhyNot::NotStarving => "not-starving",
            WhyNot::TooManyHolders => "too-many-holders",
            WhyNot::NoRoomToHold => "no-room-to-hold",
            WhyNot::Refused(_) => "refused",
        }
    }
}
