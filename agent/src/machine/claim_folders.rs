//! Removes the folders of deleted claims, and lists those that it keeps.
//!
//! Invariant: a folder is removed only if the store says that its claim is gone, in the same epoch in which the claim
//! was seen to exist. An epoch is one unbroken history, so the claim was deleted and not lost in a restore.
//!
//! | in `claims/` | is |
//! |---|---|
//! | `CELL/UID-TIME/` | the data of the claim with this uid and time of creation |
//! | `CELL/records/UID-TIME.json` | what the agent knows of that claim |
//! | `CELL/trash/` | folders that are being removed |
//! | `kept.txt` | a line for each folder that has outlasted its claim |

use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use omega_core::claims::ClaimFate;
use omega_core::{Object, Timestamp, Uid};
use serde::{Deserialize, Serialize};

use super::{Machine, warn_on_error};
use crate::files::{Survive, at, read_record, remove_tree, write_file, write_record};

const KEPT_LIST: &str = "kept.txt";
const TRASH: &str = "trash";
const RETAINED: &str = "its claim is gone, and it is retained";
const UNKNOWN: &str = "the cell does not know its claim";

/// A claim's uid and time of creation. A uid alone could come again after a restore.
pub type ClaimId = (Uid, Timestamp);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// The claim's name, as `NAMESPACE/NAME`.
    claim: Option<String>,
    /// The last epoch in which the claim was seen to exist.
    epoch: u64,
    /// Whether the folder goes with its claim. This is false for a folder without a record, and for one that an admin
    /// could have adopted.
    may_be_removed: bool,
    /// Why the folder is kept, once its claim is gone.
    kept_because: Option<String>,
}

/// The result of one scan of the claims' folders.
#[derive(Default)]
pub struct Survey {
    /// The claims that have a folder here and may still exist.
    pub claims: Vec<ClaimId>,
    /// How many folders have outlasted their claims.
    pub kept: usize,
    /// The file that lists the kept folders.
    pub list: PathBuf,
}

/// Returns the folder's next record, or `None` if the folder is to go.
fn judge(record: Record, fate: ClaimFate) -> Option<Record> {
    let why = match fate {
        ClaimFate::Bound { epoch, name } => return Some(Record { claim: Some(name), epoch, ..record }),
        ClaimFate::Gone { epoch } if epoch == record.epoch && record.may_be_removed => return None,
        ClaimFate::Gone { epoch } if epoch == record.epoch => RETAINED,
        ClaimFate::Gone { .. } | ClaimFate::Unknown => UNKNOWN,
    };
    Some(Record { may_be_removed: false, kept_because: Some(why.into()), ..record })
}

fn folder_name((uid, created): ClaimId) -> String {
    format!("{}-{}", uid.0, created.0)
}

fn claim_id(folder: &Path) -> Option<ClaimId> {
    let (uid, created) = folder.file_name()?.to_str()?.split_once('-')?;
    Some((Uid(uid.parse().ok()?), Timestamp(created.parse().ok()?)))
}

fn record_path(folder: &Path) -> PathBuf {
    folder.with_file_name("records").join(folder.file_name().unwrap_or_default()).with_extension("json")
}

fn record_of(folder: &Path) -> Record {
    read_record(&record_path(folder)).ok().flatten().unwrap_or_default()
}

fn save(folder: &Path, record: &Record) -> io::Result<()> {
    let path = record_path(folder);
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(&path))?;
    write_record(&path, record, Survive::PowerCut)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Notes that a pod is about to use `claim`, and returns the path of its folder in `claims`. That may not exist yet.
pub fn register(claims: &Path, claim: &Object, epoch: u64) -> io::Result<PathBuf> {
    let folder = claims.join(folder_name((claim.uid(), claim.created().time())));
    let known = record_of(&folder);
    let record = Record {
        claim: Some(format!("{}/{}", claim.key().namespace, claim.name())),
        epoch,
        may_be_removed: (known.may_be_removed || !folder.exists()) && !claim.is_retained_claim(),
        kept_because: None,
    };
    if record != known {
        save(&folder, &record)?;
    }
    Ok(folder)
}

/// Keeps for good the claim's folder in `claims` that `path` lies in, if there is one: an admin's volume has adopted
/// it.
pub fn keep_if_adopted(claims: &Path, path: &Path) -> io::Result<()> {
    let (Ok(top), Ok(path)) = (claims.canonicalize(), path.canonicalize()) else { return Ok(()) };
    let Some(name) = path.strip_prefix(&top).ok().and_then(|below| below.iter().next()) else { return Ok(()) };
    let folder = claims.join(name);
    let known = record_of(&folder);
    if known.may_be_removed { save(&folder, &Record { may_be_removed: false, ..known }) } else { Ok(()) }
}

/// Moves a claim's folder to the trash. The move is atomic, so a crash cannot leave a claim with half of its data.
fn move_to_trash(folder: &Path) -> io::Result<()> {
    let trash = folder.with_file_name(TRASH);
    fs::create_dir_all(&trash).map_err(at(&trash))?;
    fs::rename(folder, trash.join(format!("{:032x}", fastrand::u128(..)))).map_err(at(folder))?;
    fs::remove_file(record_path(folder))
}

impl Machine {
    /// Acts on what the store has said of the claims of the cell with this id. It blocks on the disk.
    pub fn settle_claim_folders(&mut self, cell: &str, fates: Vec<(ClaimId, ClaimFate)>) {
        let claims = self.data.claims().join(cell);
        for (id, fate) in fates {
            let folder = claims.join(folder_name(id));
            let known = record_of(&folder);
            let name = known.claim.clone().unwrap_or_else(|| folder_name(id));
            match judge(known.clone(), fate) {
                Some(record) if record == known => {}
                Some(record) => {
                    if let Some(why) = &record.kept_because {
                        tracing::warn!("keeping {}, the folder of the claim {name}: {why}", folder.display());
                    }
                    warn_on_error("save a claim's record", save(&folder, &record));
                }
                None if self.is_in_use(&folder) => {}
                None => {
                    tracing::info!("removing {}, the folder of the deleted claim {name}", folder.display());
                    warn_on_error("remove a claim's folder", move_to_trash(&folder));
                }
            }
        }
        // A large folder takes long to remove, and pods must not wait for that.
        let trash = claims.join(TRASH);
        if trash.exists() && self.trash_removal.as_ref().is_none_or(|removal| removal.is_finished()) {
            let remove = move || warn_on_error("remove a claim's folder", remove_tree(trash));
            self.trash_removal = thread::Builder::new().spawn(remove).ok();
        }
    }

    /// Whether a pod here still uses the claim's folder. A pod that was deleted by force can outlast its claim.
    fn is_in_use(&self, folder: &Path) -> bool {
        let pods = self.pods.iter().filter(|(_, pod)| !pod.released);
        let mut volumes = pods.flat_map(|(key, _)| entries(&self.data.pod(key).volumes()));
        volumes.any(|volume| fs::read_link(volume).is_ok_and(|target| target == folder))
    }

    /// Looks at all the folders, and brings the list of the kept ones up to date. It blocks on the disk.
    pub fn survey_claim_folders(&self, cell: &str) -> Survey {
        let top = self.data.claims();
        let (mut survey, mut lines) = (Survey { list: top.join(KEPT_LIST), ..Survey::default() }, String::new());
        for of_a_cell in entries(&top) {
            for folder in entries(&of_a_cell) {
                let Some(id) = claim_id(&folder) else { continue };
                let record = record_of(&folder);
                let why = if of_a_cell.ends_with(cell) { record.kept_because } else { Some(UNKNOWN.into()) };
                match why {
                    None => survey.claims.push(id),
                    Some(why) => {
                        lines += &format!("{}\t{}\t{why}\n", record.claim.as_deref().unwrap_or("?"), folder.display());
                        survey.kept += 1;
                    }
                }
            }
        }
        if fs::read_to_string(&survey.list).unwrap_or_default() != lines {
            warn_on_error("list the kept folders", write_file(&survey.list, lines.as_bytes(), Survive::ProcessCrash));
        }
        survey
    }
}

#[test]
fn a_folder_goes_only_if_its_claim_was_deleted_in_the_epoch_in_which_it_was_seen() {
    let (gone, bound) = (|epoch| ClaimFate::Gone { epoch }, |epoch| ClaimFate::Bound { epoch, name: "a/b".into() });
    let ordinary = Record { epoch: 1, may_be_removed: true, ..Record::default() };
    let retained = Record { may_be_removed: false, ..ordinary.clone() };
    for (case, record, fates, expected) in [
        ("deleted", &ordinary, vec![gone(1)], "removed"),
        ("in the cell", &ordinary, vec![bound(1)], "in use"),
        ("retained", &retained, vec![gone(1)], RETAINED),
        ("made after the backup", &ordinary, vec![gone(2)], UNKNOWN),
        ("restored, and then deleted", &ordinary, vec![bound(2), gone(2)], "removed"),
        ("bound to another node", &ordinary, vec![ClaimFate::Unknown], UNKNOWN),
        ("once listed, so maybe adopted", &ordinary, vec![gone(2), bound(3), gone(3)], RETAINED),
        ("without a record", &Record::default(), vec![bound(1), gone(1)], RETAINED),
    ] {
        let outcome = fates.into_iter().try_fold(record.clone(), judge);
        let outcome = outcome.as_ref().map_or("removed", |record| record.kept_because.as_deref().unwrap_or("in use"));
        assert_eq!(outcome, expected, "{case}");
    }
}

#[test]
fn a_folder_that_a_volume_has_adopted_outlasts_its_claim() {
    let claims = tempfile::tempdir().unwrap();
    let [adopted, other] = ["1-1", "2-2"].map(|name| claims.path().join(name));
    for folder in [&adopted, &other] {
        fs::create_dir_all(folder.join("tables")).unwrap();
        save(folder, &Record { may_be_removed: true, ..Record::default() }).unwrap();
    }
    keep_if_adopted(claims.path(), &adopted.join("tables")).unwrap();
    let is_kept = |folder: &PathBuf| judge(record_of(folder), ClaimFate::Gone { epoch: 0 }).is_some();
    assert_eq!([&adopted, &other].map(is_kept), [true, false]);
}
