//! Answers queries of the journal.
//!
//! Invariant: the journal is read a page at a time, away from the threads that commit, and by only a few readers at
//! once. So a heavy query slows neither commits nor a light query by much.

#[cfg(test)]
mod tests;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use omega_cell::{Change, Object, Record, Stats, Timestamp, Uid};
use omega_wire::{encode_record, proto};
use tonic::Status;

use super::{Answers, read};
use crate::access::Grant;
use crate::history::{Filter, Found, History, Replay, Scope};
use crate::journal::Span;
use crate::replica::Replica;

const MAX_STEPS: u64 = 1000;
const MAX_CONTENDED_NODES: usize = 20;
/// The caller's clock may be this far ahead of the member's.
const MAX_SKEW: std::time::Duration = std::time::Duration::from_secs(60);

async fn read_history<T: Send + 'static>(
    replica: &Arc<Replica>,
    job: impl FnOnce(History) -> io::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let turn = replica.journal_readers.clone().acquire_owned().await;
    read(replica, move |replica| {
        let _turn = turn;
        job(replica.database.history())
    })
    .await
}

async fn span(replica: &Arc<Replica>) -> Result<Span, Status> {
    read(replica, |replica| {
        let span = replica.database.journal().span(replica.hub.revision())?;
        Ok(Span { oldest_time: replica.timeline()?.earliest_time().unwrap_or(span.oldest_time), ..span })
    })
    .await
}

/// Returns the object with this uid as it was last, if the journal says that this revision removed it.
pub async fn removed_object(replica: &Arc<Replica>, uid: Uid, revision: u64) -> Result<Option<Object>, Status> {
    let records = read(replica, move |replica| replica.database.journal().read([revision])).await?;
    let removed = records.iter().flat_map(Record::effects).find_map(|effect| match &effect.undo {
        Change::Create(object) if object.uid() == uid => Some(object.clone()),
        _ => None,
    });
    Ok(removed)
}

fn lacks(what: impl std::fmt::Display, span: &Span) -> Status {
    Status::out_of_range(format!("there is no {what} in the journal, which {span}"))
}

async fn trimmed(replica: &Arc<Replica>, revision: u64) -> Status {
    span(replica).await.map_or_else(|status| status, |span| lacks(format_args!("revision {revision} any more"), &span))
}

/// Returns the part of `range` from `since` to `until`, both included.
async fn between(
    replica: &Arc<Replica>,
    span: &Span,
    range: RangeInclusive<u64>,
    since: Timestamp,
    until: Option<Timestamp>,
) -> Result<RangeInclusive<u64>, Status> {
    if span.oldest > 1 && until.is_some_and(|until| until < span.oldest_time) {
        return Err(lacks("time that early", span));
    }
    read(replica, move |replica| {
        let (timeline, (mut first, mut last)) = (replica.timeline()?, range.into_inner());
        if since.0 > 0 {
            first = first.max(timeline.first_since(since)?);
        }
        if let Some(until) = until {
            last = last.min(timeline.first_since(Timestamp(until.0.saturating_add(1)))? - 1);
        }
        Ok(first..=last)
    })
    .await
}

pub async fn serve(
    replica: Arc<Replica>,
    grant: Arc<Grant>,
    request: proto::JournalRequest,
) -> Result<Answers<proto::Record>, Status> {
    let span = span(&replica).await?;
    if let Some(outside) = [request.first, request.last].into_iter().flatten().find(|it| !span.range().contains(it)) {
        return Err(lacks(format_args!("revision {outside}"), &span));
    }
    let range = request.first.unwrap_or(span.oldest)..=request.last.unwrap_or(span.newest);
    let range = between(&replica, &span, range, Timestamp(request.since), request.until.map(Timestamp)).await?;
    let limit = usize::try_from(request.limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let (newest_first, has_open_start) = (request.newest_first, request.first.is_none());
    let filter = Filter::new(request).map_err(Status::invalid_argument)?;
    let query = Arc::new(Query { replica, grant, filter, newest_first, has_open_start });
    let first = *range.start();
    let pages = stream::try_unfold(range, move |range| query.clone().next_page(first, range));
    Ok(pages
        .map_ok(|page| stream::iter(page).map(|record| Ok(encode_record(&record))))
        .try_flatten()
        .take(limit)
        .boxed())
}

struct Query {
    replica: Arc<Replica>,
    grant: Arc<Grant>,
    filter: Filter,
    newest_first: bool,
    has_open_start: bool,
}

impl Query {
    /// Returns the matches in the next page of `range`, and the rest of the range. The whole query starts at `first`.
    async fn next_page(
        self: Arc<Self>,
        first: u64,
        range: RangeInclusive<u64>,
    ) -> Result<Option<(Vec<Record>, RangeInclusive<u64>)>, Status> {
        if range.is_empty() {
            return Ok(None);
        }
        let (query, (start, end)) = (self.clone(), range.clone().into_inner());
        let scan = move |history: History| {
            Ok(match history.search(&query.filter.terms(), range, query.newest_first)? {
                Found::Part(records, rest) => {
                    // Hidden parts must not match either, or a query could probe for them.
                    let shown = records.into_iter().filter_map(|record| query.grant.show(record));
                    Found::Part(shown.filter(|record| query.filter.matches(record)).collect(), rest)
                }
                trimmed => trimmed,
            })
        };
        match read_history(&self.replica, scan).await? {
            Found::Part(records, rest) => Ok(Some((records, rest))),
            // A query with no first revision starts wherever the journal now does, as long as that leaves no gap in the
            // answer.
            Found::Trimmed(_) if self.has_open_start && self.newest_first => Ok(None),
            Found::Trimmed(revision) if self.has_open_start && start == first => {
                Ok(Some((Vec::new(), span(&self.replica).await?.oldest.max(revision + 1)..=end)))
            }
            Found::Trimmed(revision) => Err(trimmed(&self.replica, revision).await),
        }
    }
}

pub async fn describe(
    replica: &Arc<Replica>,
    request: proto::JournalSpanRequest,
) -> Result<proto::JournalSpanReply, Status> {
    let span = span(replica).await?;
    let revision_at = match request.time.map(Timestamp) {
        None => 0,
        Some(time) if span.newest == 0 || time < span.oldest_time => return Err(lacks("time that early", &span)),
        Some(time) if time > replica.clock.now() + MAX_SKEW => return Err(lacks("future time", &span)),
        time => *between(replica, &span, span.range(), Timestamp(0), time).await?.end(),
    };
    Ok(proto::JournalSpanReply {
        oldest: span.oldest,
        newest: span.newest,
        oldest_time: span.oldest_time.0,
        newest_time: span.newest_time.0,
        bytes: span.bytes,
        max_age_seconds: replica.retention.age.as_secs(),
        max_bytes: replica.retention.bytes,
        revision_at,
    })
}

pub async fn stats(replica: &Arc<Replica>, request: proto::JournalStatsRequest) -> Result<Stats, Status> {
    let (span, present) = (span(replica).await?, replica.clock.now());
    let until = request.until.map_or(present, Timestamp).min(present);
    let mut range = between(replica, &span, span.range(), Timestamp(request.since), Some(until)).await?;
    let since = Timestamp(request.since).max(if span.newest == 0 { until } else { span.oldest_time }).min(until);
    let step_seconds = until.since(since).as_secs().div_ceil(request.steps.clamp(1, MAX_STEPS)).max(1);
    let mut stats = Stats::new(since, until, step_seconds);
    while !range.is_empty() {
        (stats, range) = match read_history(replica, move |history| history.count(stats, range)).await? {
            Found::Part(stats, rest) => (stats, rest),
            Found::Trimmed(revision) => return Err(trimmed(replica, revision).await),
        };
    }
    stats.keep_most_contended(MAX_CONTENDED_NODES);
    // Entries from while the cell's time was wrong count in the totals, but may have no place on the time axis.
    let is_on_axis = |step: &Timestamp| *step <= until && step.0 + step_seconds * 1000 > since.0;
    stats.schedulers.values_mut().for_each(|scheduler| scheduler.steps.retain(|step, _| is_on_axis(step)));
    Ok(stats)
}

/// Returns the objects of `scope` as they were at `revision`, in no order.
pub async fn objects_at(replica: &Arc<Replica>, scope: Scope, revision: u64) -> Result<Vec<Object>, Status> {
    let span = span(replica).await?;
    // Undoing the oldest entry gives the state before it.
    if !(span.oldest - 1..=span.newest).contains(&revision) {
        return Err(lacks(format_args!("revision {revision}"), &span));
    }
    let _turn = replica.past_state_readers.acquire().await;
    let from = move |history: History| history.nearer_earlier_copy(revision, span.newest);
    let earlier = if scope.is_narrow() { None } else { read_history(replica, from).await? };
    // The entries after an earlier copy may be trimmed meanwhile, while those after `revision` still exist.
    for start in earlier.into_iter().chain([revision]) {
        if let Some(objects) = replay_to(replica, scope.clone(), start, revision).await? {
            return Ok(objects);
        }
    }
    Err(trimmed(replica, revision).await)
}

/// Replays to `revision` from the first copy at or after `start`, or from the present. Returns `None` if an entry in
/// between has been trimmed.
async fn replay_to(
    replica: &Arc<Replica>,
    scope: Scope,
    start: u64,
    revision: u64,
) -> Result<Option<Vec<Object>>, Status> {
    let terms = Arc::new(scope.terms());
    let load_origin = move |replica: &Replica| {
        let copy = if scope.is_narrow() { None } else { replica.database.history().copy_from(start, &scope)? };
        let (origin, objects) = copy.unwrap_or_else(|| replica.pick(&scope));
        Ok((Replay::new(scope, objects), origin))
    };
    let (mut replay, origin) = read(replica, load_origin).await?;
    let (is_back, mut range) = (origin > revision, origin.min(revision) + 1..=origin.max(revision));
    while !range.is_empty() {
        let terms = terms.clone();
        let step = move |history: History| {
            let Found::Part(records, rest) = history.search(&terms, range, is_back)? else { return Ok(None) };
            records.iter().try_for_each(|record| if is_back { replay.undo(record) } else { replay.redo(record) })?;
            Ok(Some((replay, rest)))
        };
        let Some(further) = read_history(replica, step).await? else { return Ok(None) };
        (replay, range) = further;
    }
    Ok(Some(replay.finish()))
}
