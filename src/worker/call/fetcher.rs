//! A fetch from its first URL, through its redirects, to its outcome.

use std::collections::HashMap;

use super::{
    attempts::{Attempts, NoAnswer},
    hop::Hop,
};
use crate::{
    base::{
        clock::{self, Millis},
        secret,
    },
    fetch::{
        call::{Answer, is_redirect},
        credentials::credential::Credential,
    },
    ops::metrics::METRICS,
    policy::{
        freshness::Lifetime,
        outcome::{Fetched, Outcome},
    },
    protocol::record::{Code, Head},
    resources::ledger::Charge,
    worker::flight::flights::Flight,
};

pub use super::{attempts::Means, turn::Turns};

const MAX_REDIRECTS: usize = 10;

pub struct Fetcher {
    pub means: Means,
    pub credentials: HashMap<String, Credential>,
}

/// With the charge for the answer's memory.
pub type Ended = Box<(Outcome, Option<Charge>)>;

impl Fetcher {
    /// `None` if it never started. `previous` is the record that it may find still holds.
    pub async fn fetch(&self, flight: &Flight, previous: Option<&Head>, pause_end: Millis) -> Option<Ended> {
        let mut attempts = Attempts::new(&self.means, flight, previous, pause_end);
        let ended = self.follow_redirects(flight, &mut attempts, previous).await;
        attempts.elapsed().inspect(|took| METRICS.fetch_seconds.observe(took.as_secs_f64()));
        match ended {
            Ok(ended) => Some(ended),
            Err(NoAnswer::Failed(failure)) => Some(Box::new((failure.into(), None))),
            Err(NoAnswer::NotStarted) => None,
        }
    }

    async fn follow_redirects(
        &self,
        flight: &Flight,
        attempts: &mut Attempts<'_>,
        previous: Option<&Head>,
    ) -> Result<Ended, NoAnswer> {
        let (mut hop, mut redirects_hold) = (Hop::first(&flight.job, &self.credentials)?, Lifetime::UNLIMITED);
        for _ in 0..=MAX_REDIRECTS {
            let (mut answer, rate_limited) = attempts.call_with_retries(&hop).await?;
            if is_redirect(answer.status, &answer.headers) {
                redirects_hold =
                    redirects_hold.min(Lifetime::of_redirect(answer.status, &answer.headers, clock::now()));
                hop = hop.follow(&answer, &attempts.secrets)?;
                continue;
            }
            let request = &flight.job.request;
            if let Some(keep) = request.max_bytes.filter(|keep| *keep < answer.body.len()) {
                (answer.body, answer.truncated) = (answer.body.slice(..keep), true);
            }
            let not_modified = answer.status == 304 && !hop.validators(previous).is_empty();
            if answer.status == 304 && !not_modified && !request.is_conditional() {
                return Err(Code::BadResponse
                    .because("The service answered 304 to a call that set no condition")
                    .into());
            }
            attempts.secrets.redact(&mut answer);
            let Answer { status, headers, body, truncated, charge } = *answer;
            let redirected_to =
                hop.is_redirected().then(|| attempts.secrets.redact_text(&secret::bare_url(&hop.url), false));
            let fetched =
                Fetched { status, headers, body, truncated, redirected_to, redirects_hold, not_modified, rate_limited };
            return Ok(Box::new((fetched.into(), charge)));
        }
        Err(Code::TooManyRedirects.because(format!("The service redirected more than {MAX_REDIRECTS} times")).into())
    }
}
