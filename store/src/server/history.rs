//! Answers questions to the journal, a page at a time and away from the threads that commit.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use omega_cell::{Key, Record, Timestamp};
use omega_wire::{encode_record, proto};
use tonic::Status;

use super::{Answers, read};
use crate::access::Grant;
use crate::replica::Replica;

pub async fn serve(
    replica: Arc<Replica>,
    grant: Arc<Grant>,
    request: proto::JournalRequest,
) -> Result<Answers<proto::Record>, Status> {
    let newest = replica.hub.revision().0;
    let oldest = read(&replica, |replica| replica.database.journal().oldest()).await?.map_or(1, |oldest| oldest.0);
    if let Some(outside) =
        [request.first, request.last].into_iter().flatten().find(|it| !(oldest..=newest).contains(it))
    {
        let held = if newest == 0 { "is empty".into() } else { format!("holds revisions {oldest} to {newest}") };
        return Err(Status::out_of_range(format!("there is no revision {outside} in the journal, which {held}")));
    }
    let (first, last) = (request.first.unwrap_or(oldest), request.last.unwrap_or(newest));
    let since = Timestamp(request.since);
    let first = match since.0 {
        0 => first,
        _ => read(&replica, move |replica| replica.database.journal().first_since(first..=last, since)).await?,
    };
    let limit = usize::try_from(request.limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let request = Arc::new(request);
    let pages = stream::try_unfold(first..=last, move |range| {
        next_page(replica.clone(), grant.clone(), request.clone(), range)
    });
    Ok(pages
        .map_ok(|page| stream::iter(page).map(|record| Ok(encode_record(&record))))
        .try_flatten()
        .take(limit)
        .boxed())
}

/// The matches in the next page of `range`, and what is left of it.
async fn next_page(
    replica: Arc<Replica>,
    grant: Arc<Grant>,
    request: Arc<proto::JournalRequest>,
    range: RangeInclusive<u64>,
) -> Result<Option<(Vec<Record>, RangeInclusive<u64>)>, Status> {
    if range.is_empty() {
        return Ok(None);
    }
    let (first, last, newest_first) = (*range.start(), *range.end(), request.newest_first);
    let reads_to_the_oldest = newest_first && request.first.is_none();
    let scan = move |replica: &Replica| {
        let records = replica.database.journal().page(range, newest_first)?;
        let scanned = records.len() as u64;
        // What is hidden must not match either, or a query could probe for it.
        let shown = records.into_iter().filter_map(|record| grant.show(record));
        Ok((shown.filter(|record| matches(&request, record)).collect(), scanned))
    };
    match read(&replica, scan).await? {
        (_, 0) if reads_to_the_oldest => Ok(None),
        (_, 0) => Err(Status::out_of_range(format!("revision {first} left the journal while it was being read"))),
        (records, scanned) if newest_first => Ok(Some((records, first..=last - scanned))),
        (records, scanned) => Ok(Some((records, first + scanned..=last))),
    }
}

fn matches(request: &proto::JournalRequest, record: &Record) -> bool {
    let author = record.stamp.author();
    let by_author = match request.author.split_once('/') {
        Some((role, name)) => author.role.as_str() == role && author.name == name,
        None => request.author.is_empty() || author.name == *request.author,
    };
    // With both filters, the refused group must be the one about the object.
    let groups = record.outcomes.iter().filter(|outcome| !request.only_refused || outcome.refusal().is_some());
    let has_group = match &request.object {
        Some(wanted) => groups.flat_map(|outcome| outcome.keys()).any(|key| is_like(key, wanted)),
        None => !request.only_refused || groups.count() > 0,
    };
    by_author && has_group
}

fn is_like(key: &Key, wanted: &proto::Key) -> bool {
    (wanted.kind.is_empty() || key.kind.eq_ignore_ascii_case(&wanted.kind))
        && (wanted.namespace.is_empty() || key.namespace.is_empty() || key.namespace == *wanted.namespace)
        && (wanted.name.is_empty() || key.name == *wanted.name)
}
