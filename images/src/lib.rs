//! Gets OCI images from registries and local layouts, and keeps them as folders that overlayfs can stack.
//!
//! Invariant: whatever is in the cache is complete and has been checked against its digest. This crate knows nothing of
//! pods, and trusts nothing that a registry or a layer says.

mod cache;
mod digest;
mod documents;
mod error;
mod hosts;
mod login;
mod pull;
mod reference;
mod registry;
mod source;
#[doc(hidden)]
pub mod testing;
mod tls;
mod unpack;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, Record};
use crate::digest::Digest;
use crate::error::Failure;
pub use crate::error::PullError;
use crate::login::Fingerprint;
pub use crate::login::Login;
use crate::pull::Puller;
use crate::reference::Reference;

/// Names the folder of settings for each registry.
const SETTINGS_VARIABLE: &str = "OMEGA_REGISTRY_CONFIG";
const DEFAULT_SETTINGS: &str = "/etc/omega/certs.d";

/// An image that is ready to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// The digest of its manifest, as `sha256:...`.
    pub id: String,
    /// The lower folders of an overlay, top first: absolute, at least one, and none twice.
    pub layers: Vec<PathBuf>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// The environment, with each variable as `NAME=VALUE`.
    pub env: Vec<String>,
    pub user: String,
    pub working_dir: String,
    pub stop_signal: String,
    /// The paths of its `VOLUME`s: absolute, without `.` or `..`, never `/`, and sorted, so a parent comes first.
    #[serde(default)]
    pub volumes: Vec<String>,
}

/// When to ask an image's source, as in a container's `imagePullPolicy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

/// A node's images. One process at a time may have their folder open.
#[derive(Clone)]
pub struct Images(Arc<Inner>);

struct Inner {
    cache: Arc<Cache>,
    puller: Puller,
    /// The pulls under way. The references are weak, so that a pull stops when the last caller has given up on it.
    pulls: Mutex<HashMap<Request, WeakShared<Pull>>>,
}

/// Identifies a pull. Callers share a pull only if they bring the same logins, since they share its refusal too.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Request {
    name: String,
    /// The cached image to confirm, instead of looking up the tag.
    pinned: Option<Digest>,
    logins: Vec<Login>,
}

type Pull = BoxFuture<'static, Result<Image, Arc<Failure>>>;

/// What the cache has for one caller.
enum Lookup {
    Usable(Image),
    /// The image is here, but its source has yet to confirm that this caller may use it.
    Unconfirmed(Digest, Image),
    Absent,
}

impl Images {
    /// Opens the cache in `folder`. It creates the folder, readable only by its owner, and removes whatever a killed
    /// agent left half-made.
    ///
    /// The registries' settings are in the folder that `OMEGA_REGISTRY_CONFIG` names, or in `/etc/omega/certs.d`.
    pub fn open(folder: &Path) -> io::Result<Images> {
        let Some(settings) = std::env::var_os(SETTINGS_VARIABLE).filter(|it| !it.is_empty()).map(PathBuf::from) else {
            return Images::open_with_settings(folder, Path::new(DEFAULT_SETTINGS));
        };
        if !settings.is_dir() {
            let settings = settings.display();
            return Err(io::Error::other(format!(
                "{SETTINGS_VARIABLE} is {settings}, which is not a folder; create it, or unset the variable"
            )));
        }
        Images::open_with_settings(folder, &settings)
    }

    /// Like [`Images::open`], with the registries' settings in `settings`, which need not exist.
    pub fn open_with_settings(folder: &Path, settings: &Path) -> io::Result<Images> {
        let cache = Arc::new(Cache::open(folder)?);
        let puller = Puller::new(cache.clone(), settings.to_owned());
        Ok(Images(Arc::new(Inner { puller, cache, pulls: Mutex::default() })))
    }

    /// Returns the image, and pulls it first if the policy says so. Without a policy, the tag `latest` or no tag means
    /// `Always`. A cached image is returned only if its registry has served it with one of these logins, or with none.
    ///
    /// This is cancel-safe. Concurrent calls fetch an image, or a layer that their images share, only once.
    pub async fn ensure(
        &self,
        reference: &str,
        policy: Option<PullPolicy>,
        logins: &[Login],
    ) -> Result<Image, PullError> {
        self.ensure_with_previous(reference, policy, logins, None).await
    }

    /// Like [`Images::ensure`], for a container whose last run had the image with the id `previous`. The container may
    /// use that image again whatever its logins, and under `Always` a rate limit does not keep it from restarting.
    pub async fn ensure_with_previous(
        &self,
        reference: &str,
        policy: Option<PullPolicy>,
        logins: &[Login],
        previous: Option<&str>,
    ) -> Result<Image, PullError> {
        let reference = Reference::parse(reference).map_err(|why| PullError::invalid_name(reference, &why))?;
        let policy = policy.unwrap_or(reference.default_policy());
        let request = Request { name: reference.name(), pinned: None, logins: Login::matching(logins, &reference) };
        let never_pulls = policy == PullPolicy::Never;
        if policy != PullPolicy::Always {
            match self.look_up(&reference, &request, previous) {
                Lookup::Usable(image) => return Ok(image),
                Lookup::Absent if never_pulls => return Err(PullError::never(&request.name)),
                Lookup::Absent => {}
                Lookup::Unconfirmed(id, cached) => {
                    match self.pull(&reference, &Request { pinned: Some(id), ..request.clone() }, true).await {
                        Ok(image) => return Ok(image),
                        // A layout has no logins to confirm, and was read only to complete the record.
                        Err(_) if matches!(reference, Reference::Layout { .. }) => return Ok(cached),
                        // The registry has dropped that image, but the tag may now name another.
                        Err(failure) if matches!(*failure, Failure::Missing(_)) && !never_pulls => {}
                        Err(failure) => {
                            return Err(failure.explain_unconfirmed(&request.name, request.logins.len(), never_pulls));
                        }
                    }
                }
            }
        }
        // A pull that is under way may have read the tag before it moved, so `Always` does not join it.
        let failure = match self.pull(&reference, &request, policy != PullPolicy::Always).await {
            Ok(image) => return Ok(image),
            Err(failure) => failure,
        };
        let error = failure.explain(&request.name, request.logins.len());
        if matches!(*failure, Failure::RateLimited { .. })
            && previous.is_some()
            && let Lookup::Usable(image) = self.look_up(&reference, &request, previous)
        {
            tracing::warn!("a container restarts with its cached image: {error}");
            return Ok(image);
        }
        Err(error)
    }

    fn look_up(&self, reference: &Reference, request: &Request, previous: Option<&str>) -> Lookup {
        let cache = &self.0.cache;
        let named = cache.id_of(&request.name).and_then(|id| Some((cache.get(&id)?, id)));
        if let Some((record, _)) = named.as_ref().filter(|(record, _)| may_use(record, reference, &request.logins)) {
            return Lookup::Usable(record.image.clone());
        }
        if let Some(record) = previous.and_then(Digest::parse).and_then(|id| cache.get(&id)) {
            return Lookup::Usable(record.image.clone());
        }
        named.map_or(Lookup::Absent, |(record, id)| Lookup::Unconfirmed(id, record.image.clone()))
    }

    /// Starts a pull, or joins one that is under way. If `may_join` is false, it waits for that pull to end and shares
    /// the next one.
    async fn pull(&self, reference: &Reference, request: &Request, mut may_join: bool) -> Result<Image, Arc<Failure>> {
        loop {
            let (pull, good_enough) = {
                let mut pulls = self.0.pulls.lock();
                match pulls.get(request).and_then(WeakShared::upgrade) {
                    Some(pull) => (pull, may_join),
                    None => {
                        let pull = self.start(reference.clone(), request.clone());
                        pulls.retain(|_, other| other.upgrade().is_some());
                        pulls.extend(pull.downgrade().map(|weak| (request.clone(), weak)));
                        (pull, true)
                    }
                }
            };
            let image = pull.await?;
            if good_enough {
                return Ok(image);
            }
            may_join = true;
        }
    }

    fn start(&self, reference: Reference, request: Request) -> Shared<Pull> {
        let inner = self.0.clone();
        let pull = async move {
            let pulled = inner.puller.pull(&reference, request.pinned.as_ref(), &request.logins).await;
            inner.pulls.lock().remove(&request);
            pulled.map_err(Arc::new)
        };
        pull.boxed().shared()
    }

    /// Removes the images whose id is not in `in_use` and that nobody has asked for within `unused_for`, then the
    /// layers that no image has and no pull is using. Opening the folder counts as asking for every image in it.
    ///
    /// It blocks, and returns the bytes freed.
    pub fn collect(&self, in_use: &BTreeSet<String>, unused_for: Duration) -> io::Result<u64> {
        self.0.cache.collect(in_use, unused_for)
    }
}

/// Whether the reference's repository has served the image with one of these logins, or with none.
fn may_use(record: &Record, reference: &Reference, logins: &[Login]) -> bool {
    let Some(accepted) = &record.accepted else { return false };
    let Reference::Remote(remote) = reference else { return true };
    logins.iter().map(Some).chain([None]).any(|login| accepted.contains(&Fingerprint::new(remote, login)))
}
