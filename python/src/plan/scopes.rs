//! The `with` blocks of a plan.

use omega_core::Uid;
use omega_core::runtime::{GroupScope, ReachScope, WhatIfScope};
use pyo3::prelude::*;

use super::Plan;
use crate::errors::{error, refused};
use crate::node::NodeArgument;
use crate::pod::Pod;
use crate::round::Round;
use std::sync::Arc;

enum Purpose {
    Group,
    WhatIf(Vec<Uid>),
    Within(Vec<usize>),
}

pub enum OpenScope {
    Group(GroupScope),
    WhatIf(Box<WhatIfScope>),
    Within(ReachScope),
}

/// A `with` block of a plan. `Plan.group`, `Plan.what_if` and `Plan.within` make one.
#[pyclass(module = "omega")]
pub struct Scope {
    round: Arc<Round>,
    purpose: Purpose,
    /// While it is open, how many open blocks there are with it.
    depth: Option<usize>,
}

#[pymethods]
impl Scope {
    fn __enter__(&mut self) -> PyResult<()> {
        if self.depth.is_some() {
            return Err(error("this block is open already"));
        }
        let opened = self.round.decide(|plan| match &self.purpose {
            Purpose::Group => OpenScope::Group(GroupScope::open(plan)),
            Purpose::WhatIf(ended) => OpenScope::WhatIf(Box::new(WhatIfScope::open(plan, ended.iter().copied()))),
            Purpose::Within(nodes) => OpenScope::Within(ReachScope::open(plan, nodes)),
        })?;
        let mut scopes = self.round.scopes.lock();
        scopes.push(opened);
        self.depth = Some(scopes.len());
        Ok(())
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(&mut self, kind: &Bound<PyAny>, _value: &Bound<PyAny>, _traceback: &Bound<PyAny>) -> PyResult<()> {
        let (depth, has_raised) = (self.depth.take(), !kind.is_none());
        let closed = self.round.decide(|plan| {
            let mut scopes = self.round.scopes.lock();
            let is_innermost = depth == Some(scopes.len());
            match scopes.pop_if(|_| is_innermost)? {
                OpenScope::Group(scope) if has_raised => scope.undo(plan),
                OpenScope::Group(scope) => return Some(scope.keep(plan)),
                OpenScope::WhatIf(scope) => scope.close(plan),
                OpenScope::Within(scope) => scope.close(plan),
            }
            Some(Ok(()))
        });
        // The exception that is under way says more than one about the round that it has spoilt.
        if has_raised {
            return Ok(());
        }
        closed?.ok_or_else(|| error("leave a plan's inner `with` block before the outer"))?.map_err(|it| refused(&it))
    }
}

impl Plan {
    fn scope(&self, purpose: Purpose) -> PyResult<Scope> {
        self.round.check().map(|()| Scope { round: self.round.clone(), purpose, depth: None })
    }
}

#[pymethods]
impl Plan {
    /// Returns a `with` block whose decisions commit together or not at all.
    ///
    /// An exception inside undoes them. So does `Refused` at the block's end, if the rules forbid the group as a whole.
    fn group(&self) -> PyResult<Scope> {
        self.scope(Purpose::Group)
    }

    /// Returns a `with` block in which these pods have ended, whoever placed them. All that is decided in it is undone.
    #[pyo3(signature = (ended = None))]
    fn what_if(&self, ended: Option<Vec<Pod>>) -> PyResult<Scope> {
        self.scope(Purpose::WhatIf(self.find_all(&ended.unwrap_or_default())?.iter().map(|pod| pod.uid()).collect()))
    }

    /// Returns a `with` block in which searches, preemption, holds and the built-in policies see only these nodes.
    fn within(&self, nodes: Vec<NodeArgument>) -> PyResult<Scope> {
        self.scope(Purpose::Within(nodes.iter().map(|node| self.index(node)).collect::<PyResult<_>>()?))
    }
}
