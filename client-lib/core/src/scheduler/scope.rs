//! The stretches of a round in which decisions are grouped, supposed or confined to some nodes.
//!
//! Rust's callers pass a closure, so their scopes always nest. Python's `with` opens and closes them separately.

use omega_cell::{Author, Gangs, Group, Object, Operation, Refusal, Role, Rule, Stamp, Uid};
use serde_json::json;

use super::Plan;
use super::decide::{drop_fallbacks, waiters};
use super::plan::Decided;
use super::reach::Reach;
use super::ready_pods::Mark;
use super::size::Size;
use super::stalls::Failure;

/// An open [`Plan::group`]. Like every scope, it must be closed before the one around it.
#[must_use]
pub struct GroupScope {
    is_outermost: bool,
    /// How long the undo log was when the scope began.
    effects: usize,
    /// How many operations the open group had when the scope began.
    operations: usize,
}

impl GroupScope {
    /// Begins a group. A nested one adds to the group that is open.
    pub fn open(plan: &mut Plan) -> GroupScope {
        let is_outermost = plan.open_group.is_none();
        let operations = plan.open_group.get_or_insert_default().operations.len();
        GroupScope { is_outermost, effects: plan.undo_log.len(), operations }
    }

    /// Keeps the scope's decisions, or undoes them if the rules refuse the group as a whole.
    pub fn keep(self, plan: &mut Plan) -> Result<(), Refusal> {
        let Some(mut group) = plan.open_group.take_if(|_| self.is_outermost) else { return Ok(()) };
        let verdict = self.conclude(plan, &mut group);
        if verdict.is_err() {
            self.undo(plan);
        } else if !group.is_empty() {
            plan.decided.groups.push(group);
        }
        verdict
    }

    /// Takes back the scope's own decisions.
    pub fn undo(self, plan: &mut Plan) {
        if plan.undo_log.len() > self.effects {
            plan.cell.undo(plan.undo_log, self.effects);
            plan.forget_searches();
        }
        match &mut plan.open_group {
            Some(group) if !self.is_outermost => group.operations.truncate(self.operations),
            open_group => *open_group = None,
        }
    }

    fn conclude(&self, plan: &mut Plan, group: &mut Group) -> Result<(), Refusal> {
        drop_fallbacks(group);
        if let Some(cause) = Size::of(group).excess() {
            let refusal = Refusal::new(Rule::Invalid, format!("the group is too large: {cause}"));
            let evicts = group.operations.iter().any(|operation| matches!(operation, Operation::Evict { .. }));
            let is_from_search = evicts && plan.decided.has_searched;
            plan.decided.oversized.push(Failure { pods: waiters(group).collect(), cause, is_from_search });
            return Err(refusal);
        }
        plan.cell.conclude(&group.operations, &mut plan.undo_log[self.effects..], Gangs::MayBePartial)
    }
}

/// An open [`Plan::what_if`]. It holds what was decided before, so that the scope starts afresh and can leave nothing
/// behind.
#[must_use]
pub struct WhatIfScope {
    effects: usize,
    taken: Mark,
    open_group: Option<Group>,
    decided: Decided,
}

impl WhatIfScope {
    /// Supposes that these pods have ended.
    pub fn open(plan: &mut Plan, ended: impl IntoIterator<Item = Uid>) -> WhatIfScope {
        let fresh = Decided { state: plan.decided.state.clone(), ..Decided::default() };
        let scope = WhatIfScope {
            effects: plan.undo_log.len(),
            taken: plan.ready_pods.get_mut().mark(),
            open_group: plan.open_group.take(),
            decided: std::mem::replace(&mut plan.decided, fresh),
        };
        let stamp = Stamp::new(plan.inputs.stamp.revision(), plan.now(), Author::new(Role::Admin, "what-if"));
        for pod in ended {
            if plan.cell.object(pod).is_some_and(Object::may_be_running) {
                let end = Group::new().set_status(pod, json!({"phase": "Succeeded"}));
                drop(plan.cell.perform(&end.operations[0], &stamp, plan.undo_log));
            }
        }
        plan.forget_searches();
        scope
    }

    /// Undoes all that was supposed and decided.
    pub fn close(self, plan: &mut Plan) {
        plan.cell.undo(plan.undo_log, self.effects);
        plan.forget_searches();
        plan.ready_pods.get_mut().give_back(self.taken);
        (plan.open_group, plan.decided) = (self.open_group, self.decided);
    }
}

/// An open [`Plan::within`]. It holds the reach around it.
#[must_use]
pub struct ReachScope(Reach);

impl ReachScope {
    /// Confines the plan to those of these nodes that are in reach now.
    pub fn open(plan: &mut Plan, node_indexes: &[usize]) -> ReachScope {
        plan.reaches_made += 1;
        let inner = plan.reach.narrowed(plan.reaches_made, node_indexes);
        ReachScope(std::mem::replace(&mut plan.reach, inner))
    }

    /// Restores the earlier reach.
    pub fn close(self, plan: &mut Plan) {
        plan.reach = self.0;
    }
}
