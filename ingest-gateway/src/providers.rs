//! Each provider's quota and figures, as this gateway sees them.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use wayfold_journey::VehicleId;
use wayfold_service::report::{Figures, Report};
use wayfold_service::{Allowance, now_ms};

use crate::access::Access;
use crate::admission::Sender;

const BURST: Duration = Duration::from_secs(10);

struct Account {
    quota: Allowance,
    unreported: Figures,
    /// Whether it has sent an event since it was last named in a pulse.
    is_heard: bool,
}

pub struct Providers {
    usual_events_per_s: u32,
    accounts: Mutex<HashMap<VehicleId, Account>>,
}

impl Providers {
    pub fn new(usual_events_per_s: u32) -> Self {
        Self { usual_events_per_s, accounts: Mutex::default() }
    }

    fn with<T: Default>(&self, sender: &Sender, change: impl FnOnce(&mut Account) -> T) -> T {
        let Some(provider) = &sender.provider else { return T::default() };
        let quota = Allowance::new(self.usual_events_per_s, BURST);
        let new = Account { quota, unreported: Figures::default(), is_heard: false };
        change(self.accounts.lock().entry(provider.clone()).or_insert(new))
    }

    /// How long the sender is over its quota.
    pub fn wait(&self, sender: &Sender, access: &Access) -> Duration {
        let Some(provider) = &sender.provider else { return Duration::ZERO };
        let now_ms = now_ms();
        let own =
            access.known().provider(provider).iter().find(|b| b.holds_at(now_ms / 1000)).and_then(|b| b.events_per_s);
        self.with(sender, |account| {
            account.quota.set_rate(own.unwrap_or(self.usual_events_per_s));
            let wait = account.quota.wait(now_ms);
            account.unreported.throttled += u64::from(!wait.is_zero());
            wait
        })
    }

    pub fn charge(&self, sender: &Sender, events: usize) {
        self.with(sender, |account| account.quota.spend(events));
    }

    /// For what Kafka has confirmed.
    pub fn note(&self, sender: &Sender, figures: &Figures) {
        self.with(sender, |account| {
            account.unreported.add(figures);
            account.unreported.any_vehicle |= sender.any_vehicle;
            account.is_heard |= figures.accepted > 0;
        });
    }

    pub fn take_reports(&self) -> Vec<Report> {
        let report = |(provider, account): (&VehicleId, &mut Account)| {
            let figures =
                Some(std::mem::take(&mut account.unreported)).filter(|figures| *figures != Figures::default())?;
            Some(Report::Figures { provider: provider.to_string(), figures })
        };
        self.accounts.lock().iter_mut().filter_map(report).collect()
    }

    /// Their ids, parted by spaces.
    pub fn take_heard(&self) -> String {
        let mut accounts = self.accounts.lock();
        let heard = accounts
            .iter_mut()
            .filter_map(|(id, account)| std::mem::take(&mut account.is_heard).then_some(id.as_str()));
        heard.collect::<Vec<_>>().join(" ")
    }
}
