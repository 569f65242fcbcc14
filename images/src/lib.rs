//! Gets OCI images from registries and local layouts, and keeps them as folders that overlayfs can stack.
//!
//! Invariant: whatever is in the cache is whole and has been checked against its digest. This crate knows nothing of
//! pods, and trusts nothing that a registry or a layer says.

mod cache;
mod digest;
mod documents;
mod error;
mod login;
mod pull;
mod reference;
mod registry;
mod source;
#[doc(hidden)]
pub mod testing;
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

use crate::cache::Cache;
pub use crate::error::PullError;
pub use crate::login::Login;
use crate::pull::Puller;
use crate::reference::Reference;

/// An image that is ready to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// The digest of its manifest, as `sha256:...`.
    pub id: String,
    /// The lower folders of an overlay, top first: absolute, at least one, and none twice.
    pub layers: Vec<PathBuf>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// Each is `NAME=VALUE`.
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
    /// Weak, so that a pull stops when the last caller has given up on it.
    pulls: Mutex<HashMap<Request, WeakShared<Pull>>>,
}

/// Callers share a pull only if they bring the same logins, since they share its refusal too.
type Request = (String, Vec<Login>);
type Pull = BoxFuture<'static, Result<Image, PullError>>;

impl Images {
    /// Makes the folder, for its owner alone, and removes whatever a killed agent left half-made.
    pub fn open(folder: &Path) -> io::Result<Images> {
        let cache = Arc::new(Cache::open(folder)?);
        Ok(Images(Arc::new(Inner { puller: Puller::new(cache.clone()), cache, pulls: Mutex::default() })))
    }

    /// The image, pulled if the policy says so. Without a policy, the tag `latest` or none means `Always`.
    ///
    /// Cancel-safe. Concurrent calls fetch an image, or a layer that their images share, once.
    pub async fn ensure(
        &self,
        reference: &str,
        policy: Option<PullPolicy>,
        logins: &[Login],
    ) -> Result<Image, PullError> {
        let reference = Reference::parse(reference).map_err(|why| PullError::invalid_name(reference, &why))?;
        let policy = policy.unwrap_or(reference.default_policy());
        let request = (reference.name(), Login::matching(logins, &reference));
        // A pull that is under way may have read the tag before it moved. The one after it cannot have.
        let mut may_join = policy != PullPolicy::Always;
        loop {
            let (pull, good_enough) = {
                // Held while looking in the cache, or a pull could end unseen between the two.
                let mut pulls = self.0.pulls.lock();
                if policy != PullPolicy::Always
                    && let Some(image) = self.0.cache.named(&request.0)
                {
                    return Ok(image);
                }
                if policy == PullPolicy::Never {
                    return Err(PullError::never(&request.0));
                }
                match pulls.get(&request).and_then(WeakShared::upgrade) {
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
            let pulled = inner.puller.pull(&reference, &request.1).await;
            inner.pulls.lock().remove(&request);
            pulled.map_err(|failure| failure.explain(&request.0, request.1.len()))
        };
        pull.boxed().shared()
    }

    /// Removes the images whose id is not in `in_use` and that nobody has asked for within `unused_for`, then the
    /// layers that no image has and no pull is using. Opening the folder counts as asking for every image in it.
    ///
    /// Blocks, and returns the bytes freed.
    pub fn collect(&self, in_use: &BTreeSet<String>, unused_for: Duration) -> io::Result<u64> {
        self.0.cache.collect(in_use, unused_for)
    }
}
