//! How far silence can be judged: only while gateways have been pulsing, and only as far as a partition is caught up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wayfold_service::kafka::{Followed, follow};
use wayfold_service::{Config, now_ms};
use wayfold_store::{Claim, Warning};

use crate::Shared;
use crate::partition::{Feeds, Listening, Partition};

pub struct Pulses {
    /// Between two looks at a partition's vehicles.
    pub interval: Duration,
    /// A shorter break in the pulses is no outage.
    tolerance_s: i64,
    max_age_s: i64,
    dead_feed_s: i64,
    unbroken: Mutex<Option<Listening>>,
    feeds: Mutex<Feeds>,
}

/// Extends the span to `at`, or begins it anew after a longer break.
fn prolong(span: &mut Listening, at: i64, longest_break_s: i64) {
    *span =
        Listening { since: if at - span.until > longest_break_s { at } else { span.since }, until: span.until.max(at) };
}

impl Followed for Pulses {
    /// A pulse names the providers that have been heard, parted by spaces.
    fn take(&self, _: &[u8], heard: Option<&[u8]>, timestamp_ms: i64) {
        let at = timestamp_ms.min(now_ms()) / 1000;
        let new = Listening { since: at, until: at };
        for provider in String::from_utf8_lossy(heard.unwrap_or_default()).split_whitespace() {
            prolong(self.feeds.lock().entry(provider.into()).or_insert(new), at, self.dead_feed_s);
        }
        prolong(self.unbroken.lock().get_or_insert(new), at, self.tolerance_s);
    }
}

impl Pulses {
    pub fn follow(config: &Config) -> Result<Arc<Self>> {
        let silence = config.warnings.silence;
        let pulses = Arc::new(Self {
            interval: (silence / 120).clamp(Duration::from_millis(500), Duration::from_secs(15)),
            tolerance_s: (silence.as_secs() as i64 / 10).max(3),
            max_age_s: config.warnings.max_age.as_secs() as i64,
            dead_feed_s: config.warnings.dead_feed_s(),
            unbroken: Mutex::default(),
            feeds: Mutex::default(),
        });
        follow(&config.kafka, &config.kafka.pulse_topic, Arc::downgrade(&pulses))?;
        Ok(pulses)
    }
}

/// One partition's round of asking where its log ends, reading that far, and judging. It never waits.
#[derive(Default)]
pub enum SilenceWatch {
    #[default]
    Due,
    Resting(Instant),
    Asking(Listening, AbortOnDropHandle<Result<i64>>),
    CatchingUp(Listening, i64),
}

impl SilenceWatch {
    /// The warnings must be committed together with the claim.
    pub fn judge(&mut self, shared: &Arc<Shared>, claim: &mut Claim, partition: &Partition) -> Vec<Warning> {
        let rest = || Self::Resting(Instant::now() + shared.pulses.interval);
        match self {
            Self::Resting(until) if *until > Instant::now() => {}
            Self::Due | Self::Resting(_) => {
                let ask = || AbortOnDropHandle::new(tokio::spawn(shared.clone().log_end(claim.partition)));
                *self = shared.pulses.unbroken.lock().map_or_else(rest, |listening| Self::Asking(listening, ask()));
            }
            Self::Asking(listening, answer) => match answer.now_or_never() {
                Some(Ok(Ok(log_end))) => *self = Self::CatchingUp(*listening, log_end),
                Some(_) => *self = rest(),
                None => {}
            },
            Self::CatchingUp(..) => {}
        }
        match *self {
            Self::CatchingUp(listening, log_end) if claim.next_offset >= log_end => {
                *self = rest();
                match now_ms() / 1000 - listening.until <= shared.pulses.max_age_s {
                    true => partition.silence_warnings(
                        listening,
                        &shared.pulses.feeds.lock().clone(),
                        &mut claim.silence_judged_until,
                    ),
                    false => Vec::new(),
                }
            }
            _ => Vec::new(),
        }
    }
}
