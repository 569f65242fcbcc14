//! Gathers what one log entry changed into one batch.
//!
//! A row is written once however often the entry changed it, and rows go in the order of their keys, which spares
//! RocksDB most of its searching.

use std::io::Result;

use foldhash::HashSet;
use omega_cell::{Body, Change, Digest, Effect, Object, Record, Uid, kind};
use rocksdb::WriteBatch;
use serde::Serialize;

use super::{
    Applied, Database, HEAD, JOURNAL, MARKS, OBJECT, PLACEMENT, PROGRESS, SESSION, STATUS, TEMPLATE, write_unlogged,
};
use crate::format::{self, Packer, stored};
use crate::journal;
use crate::machine::{Executed, Machine};

fn object_key(uid: Uid, part: u8) -> [u8; 10] {
    let mut key = [OBJECT, 0, 0, 0, 0, 0, 0, 0, 0, part];
    key[1..9].copy_from_slice(&uid.0.to_be_bytes());
    key
}

fn prefixed(prefix: u8, rest: &[u8]) -> Vec<u8> {
    [&[prefix], rest].concat()
}

pub struct Writer<'a> {
    database: &'a Database,
    /// The digests of the pod templates that have a row.
    templates: &'a mut HashSet<Digest>,
    /// The sessions that have changed. Like `parts`, this list may have duplicates.
    sessions: Vec<u64>,
    parts: Vec<(Uid, u8)>,
    /// The templates of pods that were removed or edited. Each such pod may have been the last to use its template.
    left_templates: Vec<Body>,
    batch: WriteBatch,
    scratch: Vec<u8>,
}

impl Database {
    pub fn begin<'a>(&'a self, templates: &'a mut HashSet<Digest>) -> Writer<'a> {
        Writer {
            database: self,
            templates,
            sessions: Vec::new(),
            parts: Vec::new(),
            left_templates: Vec::new(),
            batch: WriteBatch::default(),
            scratch: Vec::new(),
        }
    }
}

impl Writer<'_> {
    pub fn add(&mut self, executed: &Executed, applied: &mut Applied) {
        executed.record.effects().for_each(|effect| self.note(effect));
        self.sessions.extend(executed.sessions.into_iter().flatten());
        self.journal(&executed.record, applied);
    }

    fn journal(&mut self, record: &Record, applied: &mut Applied) {
        self.scratch.clear();
        journal::encode_entry(&mut self.scratch, record, applied.journal_bytes);
        applied.journal_bytes += self.scratch.len() as u64;
        self.batch.put_cf(self.database.family(JOURNAL), journal::key(record.stamp.revision()), &self.scratch);
    }

    pub(super) fn note(&mut self, effect: &Effect) {
        self.note_change(&effect.change);
        let left_body = match &effect.undo {
            Change::Create(removed) => removed.body(),
            Change::Spec(_, replaced) => &replaced.body,
            _ => return,
        };
        if effect.key.kind == kind::POD {
            self.left_templates.push(left_body.clone());
        }
    }

    fn note_change(&mut self, change: &Change) {
        let part = match change {
            Change::Create(_) | Change::Remove(_) | Change::Spec(..) => HEAD,
            Change::Status(..) => STATUS,
            Change::Placement(..) => PLACEMENT,
            Change::Marks(..) => MARKS,
        };
        self.parts.push((change.uid(), part));
        if let Change::Create(object) = change {
            object.later_parts().for_each(|part| self.note_change(&part));
        }
    }

    fn put(&mut self, key: &[u8], value: &impl Serialize) {
        self.put_extended(key, value, None::<&()>);
    }

    fn put_extended(&mut self, key: &[u8], row: &impl Serialize, extension: Option<&impl Serialize>) {
        self.scratch.clear();
        format::encode_extended_into(&mut self.scratch, row, extension);
        self.batch.put(key, &self.scratch);
    }

    fn write_rows(&mut self, machine: &Machine) {
        for number in in_order(&mut self.sessions) {
            let key = prefixed(SESSION, &number.to_be_bytes());
            match machine.sessions.get(number) {
                Some(session) => self.put(&key, &format::pack_session(session)),
                None => self.batch.delete(key),
            }
        }
        for body in std::mem::take(&mut self.left_templates) {
            if !machine.cell.has_template(body.digest()) && self.templates.remove(body.digest()) {
                self.batch.delete(prefixed(TEMPLATE, body.digest()));
            }
        }
        for parts in in_order(&mut self.parts).chunk_by(|a, b| a.0 == b.0) {
            let uid = parts[0].0;
            match machine.cell.object(uid) {
                Some(object) => parts.iter().for_each(|(_, part)| self.write_part(object, *part)),
                None => [HEAD, STATUS, PLACEMENT, MARKS].iter().for_each(|it| self.batch.delete(object_key(uid, *it))),
            }
        }
    }

    fn write_part(&mut self, object: &Object, part: u8) {
        let (key, parts) = (object_key(object.uid(), part), object.parts());
        match part {
            STATUS => self.put(&key, &Packer::part_row(|packer| packer.status(&parts.status))),
            PLACEMENT => self.put(&key, &Packer::part_row(|packer| packer.placement(object.placement()))),
            MARKS => self.put(&key, &Packer::part_row(|packer| packer.marks(&parts.marks))),
            _ => {
                if object.is_pod() && self.templates.insert(*object.body().digest()) {
                    self.put(&prefixed(TEMPLATE, object.body().digest()), &object.body().json());
                }
                let (row, extension) = Packer::head_row(object);
                self.put_extended(&key, &row, extension.as_ref());
            }
        }
    }

    /// Writes the batch. `machine` must be in the state that the log entry left it in.
    pub fn commit(mut self, machine: &Machine, applied: &Applied) -> Result<()> {
        self.write_rows(machine);
        let counters = machine.cell.counters();
        let membership = &applied.membership;
        let progress = stored::Progress {
            applied: applied.log_id.as_ref().map(format::pack_log_id),
            membership: (
                membership.log_id().as_ref().map(format::pack_log_id),
                format::pack_membership(membership.membership()),
            ),
            epoch: machine.epoch,
            revision: counters.revision.0,
            time: counters.time.0,
            last_uid: counters.last_uid.0,
            last_change: counters.last_change.0,
            session_horizon: machine.sessions.horizon().0,
            journal_bytes: applied.journal_bytes,
        };
        let extension = stored::ProgressExtension { last_modified: counters.last_modified.0 };
        let is_extended = format::format_for(&machine.cell) > 1;
        self.put_extended(&[PROGRESS], &progress, is_extended.then_some(&extension));
        write_unlogged(&self.database.0, self.batch)
    }
}

/// Empties `items`, and returns them sorted and without duplicates.
fn in_order<T: Ord>(items: &mut Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    std::mem::take(items)
}
