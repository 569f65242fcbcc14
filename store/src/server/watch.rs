//! Serves watches: the objects at one revision, or a cursor, and then every change after it, with no gap.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use omega_cell::{Change, Name, Object, Revision, Role};
use omega_wire::{decode_frame, encode_frame, proto};
use prost::Message;
use tokio::sync::watch;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::list::pages;
use super::{Answers, read};
use crate::access::Grant;
use crate::history::Scope;
use crate::hub::{Frame, NodeUpdate, NodeWatch, frame_of};
use crate::replica::Replica;

/// A watcher may always catch up on this much of the journal, however small the cell is.
const ALWAYS_WORTH_READING_BYTES: u64 = 8 << 20;

type Item = Result<proto::WatchReply, Status>;

fn reply(epoch: u64, frames: Vec<Bytes>, revision: Revision) -> proto::WatchReply {
    proto::WatchReply { frames, epoch, revision: revision.0, ..Default::default() }
}

/// Streams the members' current addresses, and then each change of them.
pub fn addresses(mut announced: watch::Receiver<Vec<String>>) -> impl Stream<Item = Item> {
    announced.mark_changed();
    stream::unfold(announced, |mut announced| async move {
        loop {
            announced.changed().await.ok()?;
            let addresses = announced.borrow_and_update().clone();
            if !addresses.is_empty() {
                return Some((Ok(proto::WatchReply { addresses, ..Default::default() }), announced));
            }
        }
    })
}

pub async fn serve(
    replica: Arc<Replica>,
    grant: Arc<Grant>,
    request: proto::WatchRequest,
) -> Result<Answers<proto::WatchReply>, Status> {
    let (epoch, may_start_again) = (replica.epoch, request.may_start_again);
    match request.after {
        Some(_) if !request.node.is_empty() => Err(Status::invalid_argument("a watch of one node takes no cursor")),
        Some(cursor) if cursor.epoch != epoch || cursor.revision > replica.hub.revision().0 => {
            Err(Status::out_of_range("the cursor is from another history of this cell"))
        }
        Some(cursor) => {
            let cursor = Revision(cursor.revision);
            Ok(stream::iter([Ok(reply(epoch, Vec::new(), cursor))])
                .chain(changes_after(replica, grant, cursor, may_start_again))
                .boxed())
        }
        None if request.node.is_empty() => {
            let everything = |replica: &Replica| {
                let (revision, mut objects) = replica.pick(&Scope::default());
                objects.sort_by_cached_key(Object::uid);
                Ok((Revision(revision), objects))
            };
            let (revision, mut objects) = read(&replica, everything).await?;
            if !grant.sees_everything() {
                objects.retain(|object| grant.sees_key(object.key()));
                objects.iter_mut().for_each(|object| grant.hide_beneficiary(object));
            }
            Ok(opening(epoch, revision, objects)
                .chain(changes_after(replica, grant, revision, may_start_again))
                .boxed())
        }
        None => {
            let (node, watched) = (Name::from(&request.node), Name::from(request.node));
            let subscribe = move |replica: &Replica| {
                let cell = &replica.machine.read().cell;
                Ok((cell.revision(), replica.hub.watch_node(cell, watched)))
            };
            let (revision, NodeWatch { mut own, used, updates }) = read(&replica, subscribe).await?;
            own.extend(used.into_iter().filter(|object| grant.sees_used(&node, object.key())));
            let changes = ReceiverStream::new(updates).map(move |NodeUpdate { revision, used, own }| {
                let seen = used.into_iter().filter(|(key, _)| grant.sees_used(&node, key));
                Ok(reply(epoch, seen.map(|(_, frame)| frame).chain(own).collect(), revision))
            });
            let cut_off = stream::iter([Err(Status::resource_exhausted("the watcher fell too far behind"))]);
            Ok(opening(epoch, revision, own).chain(changes).chain(cut_off).boxed())
        }
    }
}

fn opening(epoch: u64, revision: Revision, objects: Vec<Object>) -> impl Stream<Item = Item> {
    let page = move |page: proto::Frame| proto::WatchReply {
        loading: true,
        ..reply(epoch, vec![page.encode_to_vec().into()], revision)
    };
    stream::iter(pages(revision, objects).map(page).chain([reply(epoch, Vec::new(), revision)]).map(Ok))
}

fn changes_after(
    replica: Arc<Replica>,
    grant: Arc<Grant>,
    cursor: Revision,
    may_start_again: bool,
) -> impl Stream<Item = Item> {
    let served = replica.cursors.add(cursor);
    stream::try_unfold((replica, grant, served), move |(replica, grant, served)| async move {
        let cursor = Revision(served.load(Relaxed));
        let (frames, reached) = match replica.hub.pull(cursor).await {
            Some(pulled) => pulled,
            None if may_start_again && read(&replica, move |replica| is_far_behind(replica, cursor)).await? => {
                return Err(Status::out_of_range("it is so far behind that this costs less than catching up"));
            }
            None => catch_up(&replica, cursor).await?,
        };
        let frames = frames.into_iter().filter_map(|frame| seen_of(frame, &grant).transpose());
        let frames = frames.collect::<Result<_, _>>()?;
        served.store(reached.0, Relaxed);
        Ok(Some((reply(replica.epoch, frames, reached), (replica, grant, served))))
    })
}

/// Returns the part of a frame that the watcher may see. Only a frame that it sees in part is encoded again.
fn seen_of(frame: Frame, grant: &Grant) -> Result<Option<Bytes>, Status> {
    let mut seen = frame.runs.iter().map(|(key, _)| grant.sees_key(key));
    let may_name_a_closed_pod = frame.names_a_beneficiary && grant.role == Role::User;
    if grant.sees_everything() || (!may_name_a_closed_pod && seen.clone().all(|is_seen| is_seen)) {
        return Ok(Some(frame.bytes));
    }
    if !seen.any(|is_seen| is_seen) {
        return Ok(None);
    }
    let unreadable = || Status::data_loss("the store cannot read a frame of its own");
    let whole = proto::Frame::decode(frame.bytes).map_err(|_| unreadable())?;
    let (revision, changes) = (Revision(whole.revision), decode_frame(whole).map_err(|_| unreadable())?);
    let seen = frame.runs.iter().flat_map(|(key, length)| std::iter::repeat_n(grant.sees_key(key), *length));
    let mut changes: Vec<Change> =
        changes.into_iter().zip(seen).filter_map(|(change, is_seen)| is_seen.then_some(change)).collect();
    changes.iter_mut().for_each(|change| grant.hide_beneficiary_in(change));
    Ok(Some(encode_frame(revision, &changes).encode_to_vec().into()))
}

fn is_far_behind(replica: &Replica, cursor: Revision) -> std::io::Result<bool> {
    let unseen = replica.database.journal().bytes_between(cursor.next().0, replica.hub.revision().0)?;
    Ok(unseen.is_some_and(|unseen| unseen > replica.machine.read().cell.size().max(ALWAYS_WORTH_READING_BYTES)))
}

/// Reads frames from the journal, for a watcher that is behind the frames in memory.
async fn catch_up(replica: &Arc<Replica>, cursor: Revision) -> Result<(Vec<Frame>, Revision), Status> {
    let page = move |replica: &Replica| {
        let records = replica.database.journal().page(cursor.next().0..=replica.hub.revision().0, false)?;
        Ok(records.last().map(|last| (records.iter().filter_map(frame_of).collect(), last.stamp.revision())))
    };
    let compacted = || Status::out_of_range(format!("revision {} has left the journal", cursor.next()));
    read(replica, page).await?.ok_or_else(compacted)
}
