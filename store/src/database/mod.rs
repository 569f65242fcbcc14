//! The state and the journal in RocksDB.
//!
//! Invariant: rows, journal entries and the applied log position are written in one batch and flushed together, so what
//! survives a crash is the exact state at some log position. This database has no write-ahead log: the Raft log serves
//! as one, and is purged only up to a flush.

mod files;
mod transfer;
mod writer;

use std::io::{self, Result};
use std::path::Path;

use foldhash::HashSet;
use omega_cell::{
    Body, CellState, Change, Counters, Digest, Object, ObjectParts, ResourceVersion, Revision, Timestamp, Uid,
};
use rocksdb::{ColumnFamily, DB, DBCompressionType, FlushOptions, Options, WriteBatch, WriteOptions};

pub use self::files::{check_has_write_ahead_log, open_whole};
pub use self::transfer::View;
use crate::format::stored::{self, Packed};
use crate::format::{self, Interned, Unpacker, corrupt};
use crate::history::History;
use crate::journal;
use crate::machine::Machine;
use crate::raft::{LogId, StoredMembership};
use crate::sessions::Sessions;

const ROWS: &str = "default";
const JOURNAL: &str = "journal";
const HISTORY: &str = "history";

// These are the first byte of a row's key. Loading reads rows in this order, so templates come before their pods.
const PROGRESS: u8 = 1;
const SESSION: u8 = 2;
const TEMPLATE: u8 = 3;
const OBJECT: u8 = 4;

// These are the last byte of the key of an object's row. Only the head row always exists.
const HEAD: u8 = 0;
const STATUS: u8 = 1;
const PLACEMENT: u8 = 2;
const MARKS: u8 = 3;

const WRITE_BUFFER_BYTES: usize = 16 << 20;

/// Returns the settings that both of a store's databases share.
pub fn options(create: bool) -> Options {
    let mut options = Options::default();
    options.create_if_missing(create);
    options.create_missing_column_families(create);
    // The default depends on how RocksDB was built, and every build must read every folder.
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(WRITE_BUFFER_BYTES);
    // One thread writes nearly everything, and a lone writer starts each insertion from where the last one ended.
    options.set_allow_concurrent_memtable_write(false);
    options.set_max_open_files(256);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options
}

/// How far a replica has applied the log.
#[derive(Clone, Default)]
pub struct Applied {
    pub log_id: Option<LogId>,
    pub membership: StoredMembership,
    pub journal_bytes: u64,
}

pub struct Database(DB);

impl Database {
    pub fn open(path: &Path, create: bool) -> Result<Database> {
        let mut options = options(create);
        options.set_atomic_flush(true);
        // The history is derived, so a folder may come without it.
        options.create_missing_column_families(true);
        let families = [ROWS, JOURNAL, HISTORY].map(|name| (name, options.clone()));
        let database = Database(open_whole(path, create, || DB::open_cf_with_opts(&options, path, families))?);
        database.history().adopt()?;
        database.recover().map(|()| database)
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.0.cf_handle(name).expect("opened with this family")
    }

    pub fn journal(&self) -> journal::Table<'_> {
        journal::Table { database: &self.0, family: self.family(JOURNAL) }
    }

    pub fn history(&self) -> History<'_> {
        History { journal: self.journal(), family: self.family(HISTORY) }
    }

    /// Makes all that has been written durable.
    pub fn flush(&self) -> Result<()> {
        self.0
            .flush_cfs_opt(&[ROWS, JOURNAL, HISTORY].map(|name| self.family(name)), &FlushOptions::default())
            .map_err(io::Error::other)
    }

    /// Reads the whole state. Also returns the applied log position, and the digests of the stored pod templates.
    pub fn load(&self) -> Result<(Machine, Applied, HashSet<Digest>)> {
        let mut loader = Loader::default();
        let mut rows = self.0.raw_iterator();
        rows.seek_to_first();
        while let Some((key, value)) = rows.item() {
            loader.read(key, value)?;
            rows.next();
        }
        rows.status().map_err(io::Error::other)?;
        loader.finish()
    }
}

/// Whether the row with this key holds the name and spec of an object.
pub fn is_head_row(key: &[u8]) -> bool {
    matches!(key, [OBJECT, .., HEAD])
}

/// Writes a batch without the write-ahead log, so that it is durable only after a flush.
pub fn write_unlogged(database: &DB, batch: WriteBatch) -> Result<()> {
    let mut options = WriteOptions::default();
    options.disable_wal(true);
    database.write_opt(batch, &options).map_err(io::Error::other)
}

/// Rebuilds the state in memory from rows, which must come in the order of their keys.
#[derive(Default)]
pub struct Loader {
    progress: Option<(stored::Progress, Option<stored::ProgressExtension>)>,
    sessions: Vec<(u64, crate::sessions::Session)>,
    interned: Interned,
    cell: CellState,
    /// The object whose rows are being read.
    object: Option<ObjectParts>,
}

impl Loader {
    pub fn read(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let unknown = || corrupt(format!("has the unknown key {key:02x?}"));
        let number = |bytes: &[u8]| bytes.try_into().map(u64::from_be_bytes).map_err(|_| unknown());
        match key {
            [PROGRESS] => self.progress = Some(format::decode_extended(value)?),
            [SESSION, session @ ..] => {
                self.sessions.push((number(session)?, format::unpack_session(format::decode(value)?)))
            }
            [TEMPLATE, digest @ ..] => {
                let template = Body::from_canonical(format::decode::<String>(value)?);
                if template.digest() != digest {
                    return Err(corrupt("is not the template that its key names"));
                }
                self.interned.templates.insert(*template.digest(), template);
            }
            [OBJECT, uid @ .., HEAD] => {
                self.insert_object()?;
                let (Packed(shared, head), extension) = format::decode_extended(value)?;
                self.object =
                    Some(Unpacker::new(shared, &mut self.interned)?.head(Uid(number(uid)?), head, extension)?);
            }
            [OBJECT, uid @ .., _] => {
                let uid = Uid(number(uid)?);
                let Packed(shared, part) = format::decode(value)?;
                let object = self.object.as_mut().filter(|object| object.uid == uid).ok_or_else(unknown)?;
                object.write(Unpacker::new(shared, &mut self.interned)?.part(uid, part)?);
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }

    fn insert_object(&mut self) -> Result<()> {
        let Some(object) = self.object.take() else { return Ok(()) };
        self.cell.change(Change::Create(Object::from_parts(object))).map(drop).map_err(|_| corrupt("repeats a name"))
    }

    pub fn finish(mut self) -> Result<(Machine, Applied, HashSet<Digest>)> {
        self.insert_object()?;
        let templates = self.interned.templates.into_keys().collect();
        let Some((progress, extension)) = self.progress else {
            let machine = Machine { cell: self.cell, sessions: Sessions::new(Revision(0), []), epoch: 1 };
            return Ok((machine, Applied::default(), templates));
        };
        self.cell.set_counters(Counters {
            revision: Revision(progress.revision),
            time: Timestamp(progress.time),
            last_uid: Uid(progress.last_uid),
            last_change: Revision(progress.last_change),
            last_modified: ResourceVersion(extension.map_or(0, |extension| extension.last_modified)),
        });
        let (since, membership) = progress.membership;
        let applied = Applied {
            log_id: progress.applied.map(format::unpack_log_id),
            membership: StoredMembership::new(since.map(format::unpack_log_id), format::unpack_membership(membership)?),
            journal_bytes: progress.journal_bytes,
        };
        let sessions = Sessions::new(Revision(progress.session_horizon), self.sessions);
        Ok((Machine { cell: self.cell, sessions, epoch: progress.epoch }, applied, templates))
    }
}
