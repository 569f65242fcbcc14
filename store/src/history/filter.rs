//! Selects the transactions that a journal query asks for, and defines the terms under which the index finds them.
//!
//! Invariant: a record that matches a filter has all of the filter's terms. The reverse need not hold.

use omega_cell::{Change, Key, Name, Operation, Outcome, Record, Rule, node_named_by};
use omega_wire::proto;

/// A hash of something that a transaction is about. A collision costs only a needless read.
pub type Term = u32;

#[derive(Clone, Copy)]
enum Facet {
    Author,
    Kind,
    Name,
    Namespace,
    Node,
    Rule,
    Refused,
}

/// Hashes with FNV-1a, because terms are stored and the hashers of maps may change. It ignores case, as kinds do.
fn term(facet: Facet, text: &str) -> Term {
    let bytes = [facet as u8].into_iter().chain(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ Term::from(byte)).wrapping_mul(0x0100_0193))
}

fn given<'a>(parts: impl IntoIterator<Item = (Facet, &'a str)>) -> impl Iterator<Item = Term> {
    parts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(facet, text)| term(facet, text))
}

/// Returns the terms that every transaction about such an object has. An empty argument matches everything.
pub fn terms_of_key<'a>(kind: &'a str, namespace: &'a str, name: &'a str) -> impl Iterator<Item = Term> {
    given([(Facet::Kind, kind), (Facet::Namespace, namespace), (Facet::Name, name)])
}

/// Returns the nodes that a group wrote, that its pods were on, or that it was refused on.
fn nodes(outcome: &Outcome) -> impl Iterator<Item = &str> {
    let of_pods = outcome.effects().iter().filter_map(|effect| effect.node());
    let refused_on = outcome.refusal().and_then(|refusal| refusal.node());
    of_pods.chain(refused_on).map(Name::as_str).chain(outcome.keys().filter_map(node_named_by))
}

/// Returns the objects that a group wrote or tried to write, leaving out writes of a status.
fn keys_beyond_status(outcome: &Outcome) -> Vec<&Key> {
    match outcome {
        Outcome::Committed(effects) => {
            effects.iter().filter(|it| !matches!(it.change, Change::Status(..))).map(|it| &it.key).collect()
        }
        Outcome::Refused(attempts, _) => {
            let attempts = attempts.iter().filter(|it| !matches!(it.operation, Operation::SetStatus { .. }));
            attempts.filter_map(|it| it.key.as_ref()).collect()
        }
    }
}

/// Returns the terms of a record, sorted and without duplicates.
pub fn terms_of(record: &Record) -> Vec<Term> {
    let mut terms = vec![term(Facet::Author, &record.stamp.author().name)];
    for outcome in &record.outcomes {
        terms.extend(outcome.keys().flat_map(|key| terms_of_key(&key.kind, &key.namespace, &key.name)));
        terms.extend(nodes(outcome).map(|node| term(Facet::Node, node)));
        if let Some(refusal) = outcome.refusal() {
            terms.extend([term(Facet::Refused, ""), term(Facet::Rule, refusal.rule().as_str())]);
        }
    }
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// The conditions of a journal query. All of them except the author must be true of one and the same group.
pub struct Filter(proto::JournalRequest);

impl Filter {
    pub fn new(request: proto::JournalRequest) -> Result<Filter, String> {
        if !request.rule.is_empty() {
            Rule::parse(&request.rule)?;
        }
        Ok(Filter(request))
    }

    /// Returns the wanted author's role, if one is given, and name.
    fn author(&self) -> (Option<&str>, &str) {
        self.0.author.split_once('/').map_or((None, &self.0.author), |(role, name)| (Some(role), name))
    }

    pub fn terms(&self) -> Vec<Term> {
        let proto::JournalRequest { namespace, node, rule, object, only_refused, .. } = &self.0;
        let parts = [(Facet::Namespace, namespace), (Facet::Node, node), (Facet::Rule, rule)];
        let parts = parts.into_iter().map(|(facet, text)| (facet, text.as_str()));
        // The object's namespace is left out, since it also matches objects that have none.
        let of_object = object.iter().flat_map(|key| terms_of_key(&key.kind, "", &key.name));
        let refused = only_refused.then(|| term(Facet::Refused, ""));
        given(parts.chain([(Facet::Author, self.author().1)])).chain(of_object).chain(refused).collect()
    }

    pub fn matches(&self, record: &Record) -> bool {
        let (author, (role, name)) = (record.stamp.author(), self.author());
        let is_by_author = role.is_none_or(|role| author.role.as_str() == role) && is_like(&author.name, name);
        // A transaction without groups passes where a committed group that did nothing would.
        let nothing = [Outcome::Committed(Vec::new())];
        let groups = if record.outcomes.is_empty() { &nothing[..] } else { &record.outcomes };
        is_by_author && groups.iter().any(|outcome| self.matches_group(outcome))
    }

    fn matches_group(&self, outcome: &Outcome) -> bool {
        let proto::JournalRequest { namespace, node, rule, object, only_refused, only_committed, .. } = &self.0;
        let has_verdict = match outcome.refusal() {
            Some(refusal) => !only_committed && is_like(refusal.rule().as_str(), rule),
            None => !only_refused && rule.is_empty(),
        };
        let is_wanted = |key: &Key| is_like(&key.namespace, namespace) && object.iter().all(|it| is_key_like(key, it));
        has_verdict
            && ((object.is_none() && namespace.is_empty()) || outcome.keys().any(is_wanted))
            && (!self.0.without_status || keys_beyond_status(outcome).into_iter().any(is_wanted))
            && (node.is_empty() || nodes(outcome).any(|name| name == node))
    }
}

fn is_like(text: &str, wanted: &str) -> bool {
    wanted.is_empty() || text == wanted
}

fn is_key_like(key: &Key, wanted: &proto::Key) -> bool {
    (wanted.kind.is_empty() || key.kind.eq_ignore_ascii_case(&wanted.kind))
        && (key.namespace.is_empty() || is_like(&key.namespace, &wanted.namespace))
        && is_like(&key.name, &wanted.name)
}
