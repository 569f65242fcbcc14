//! Asks the store now and then about the claims that have a folder here. A node without any asks nothing.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use omega_core::Client;
use omega_core::claims::{self, ClaimFate};
use tokio::time::{Instant, sleep_until, timeout};

use crate::machine::{ClaimId, Survey};

const INTERVAL: Duration = Duration::from_secs(30);
/// The delay of a check after a claim's last pod has gone. It is long enough for a pod that was deleted by force to
/// stop.
const AFTER_LAST_USER: Duration = Duration::from_secs(3);

type Fates = Vec<(ClaimId, ClaimFate)>;

/// What the machine is to do next. It surveys its folders after either step.
pub enum Step {
    /// Only survey the folders, so that the store can be asked about their claims.
    Survey,
    Settle(Fates),
}

pub struct ClaimChecks {
    next_check: Instant,
    answer: Fuse<BoxFuture<'static, Fates>>,
    pub due: Option<Step>,
    pub survey: Survey,
}

impl ClaimChecks {
    pub fn new() -> ClaimChecks {
        let next_check = Instant::now() + INTERVAL;
        ClaimChecks { next_check, answer: Fuse::terminated(), due: Some(Step::Survey), survey: Survey::default() }
    }

    /// Brings the next check forward, because a claim has lost its last pod here, and may have been deleted with it.
    pub fn check_soon(&mut self) {
        self.next_check = self.next_check.min(Instant::now() + AFTER_LAST_USER);
    }

    /// Asks about the claims of the last survey.
    pub fn ask(&mut self, client: &Client, node: &str) {
        if self.survey.claims.is_empty() {
            self.due = Some(Step::Settle(Vec::new()));
            return;
        }
        let (client, node, claims) = (client.clone(), node.to_owned(), self.survey.claims.clone());
        let answer = async move {
            // Without an answer every folder stays as it is.
            let fates = timeout(INTERVAL, claims::fates(&client, &node, &claims)).await.ok().and_then(Result::ok);
            claims.into_iter().zip(fates.unwrap_or_default()).collect::<Fates>()
        };
        self.answer = answer.boxed().fuse();
    }

    /// Returns when a step is due. It is safe to cancel.
    pub async fn changed(&mut self) {
        if self.due.is_some() {
            return;
        }
        if self.answer.is_terminated() {
            sleep_until(self.next_check).await;
            (self.due, self.next_check) = (Some(Step::Survey), Instant::now() + INTERVAL);
        } else {
            self.due = Some(Step::Settle((&mut self.answer).await));
        }
    }
}
