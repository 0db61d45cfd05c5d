//! Which fault strikes what, when and for how long. No I/O.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::role::{Role, name};

pub const BROKERS: usize = 3;
pub const GATEWAYS: usize = 2;
pub const PROCESSORS: usize = 3;
/// Of the one processor that reaches Kafka through relays.
pub const RELAYED_PROCESSOR: usize = 0;
/// Of the one that runs only while it visits.
pub const VISITING_PROCESSOR: usize = PROCESSORS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    Kill,
    Terminate,
    Freeze,
    FreezeInTransaction,
    FreezeInStatement,
    CutAfterCommit,
    JoinAndLeave,
    CutFromKafka,
    KillBroker,
    KillKafka,
    KillPostgres,
    Restore,
    Rewind,
    UnreadableRecord,
    HotVehicle,
    RuleChange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    pub role: Option<Role>,
    /// Among the role's processes, or the brokers.
    pub number: usize,
    pub at: Duration,
    pub lasts: Duration,
    /// For the choices that remain, such as how far to rewind.
    pub seed: u64,
}

impl Kind {
    /// It is dealt once for each.
    fn roles(self) -> &'static [Option<Role>] {
        match self {
            Self::Kill | Self::Terminate | Self::Freeze => {
                &[Some(Role::Gateway), Some(Role::Processor), Some(Role::Worker)]
            }
            Self::FreezeInTransaction
            | Self::FreezeInStatement
            | Self::CutAfterCommit
            | Self::JoinAndLeave
            | Self::CutFromKafka => &[Some(Role::Processor)],
            _ => &[None],
        }
    }

    fn lasts_ms(self, rng: &mut Rng) -> u64 {
        match self {
            Self::CutAfterCommit | Self::Rewind | Self::UnreadableRecord | Self::RuleChange => 0,
            // Mostly beyond the group's session of 10 s, so that the process returns to partitions that it has lost.
            Self::Freeze | Self::FreezeInTransaction | Self::FreezeInStatement | Self::CutFromKafka => {
                rng.u64(8_000..20_000)
            }
            Self::Kill | Self::Terminate | Self::JoinAndLeave | Self::Restore => rng.u64(1_000..14_000),
            Self::KillBroker | Self::KillKafka | Self::KillPostgres | Self::HotVehicle => rng.u64(1_000..8_000),
        }
    }

    pub fn ends_brokers(self) -> bool {
        matches!(self, Self::KillBroker | Self::KillKafka)
    }
}

/// Deals from a shuffled deck, so that no fault comes again before all have come. An empty `only` allows every kind.
pub fn draw(seed: u64, length: Duration, count: usize, only: &[Kind]) -> Vec<Fault> {
    let mut rng = Rng::with_seed(seed).fork();
    let kinds = if only.is_empty() { Kind::value_variants() } else { only };
    let (mut deck, mut faults, mut elapsed) = (Vec::new(), Vec::new(), 0.0);
    while faults.len() < count {
        let Some((kind, role)) = deck.pop() else {
            deck.extend(kinds.iter().flat_map(|&kind| kind.roles().iter().map(move |&role| (kind, role))));
            rng.shuffle(&mut deck);
            continue;
        };
        let number = match (kind, role) {
            (Kind::CutFromKafka, _) => RELAYED_PROCESSOR,
            (Kind::JoinAndLeave, _) => VISITING_PROCESSOR,
            (Kind::KillBroker, _) => rng.usize(..BROKERS),
            (_, Some(Role::Gateway)) => rng.usize(..GATEWAYS),
            (_, Some(Role::Processor)) => rng.usize(..PROCESSORS),
            _ => 0,
        };
        let (at, lasts) = (Duration::from_secs_f64(elapsed), Duration::from_millis(kind.lasts_ms(&mut rng)));
        faults.push(Fault { kind, role, number, at, lasts, seed: rng.u64(..) });
        elapsed += 0.1 + rng.f64();
    }
    faults.iter_mut().for_each(|fault| fault.at = length.mul_f64(fault.at.as_secs_f64() / elapsed));
    faults
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name(&self.kind))?;
        match self.role {
            Some(role) => write!(f, " {} {}", name(&role), self.number)?,
            None if self.kind == Kind::KillBroker => write!(f, " {}", self.number)?,
            None => {}
        }
        if self.lasts.is_zero() { Ok(()) } else { write!(f, " for {:.1} s", self.lasts.as_secs_f64()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: Duration = Duration::from_secs(240);

    #[test]
    fn a_seed_decides_the_schedule() {
        assert_eq!(draw(1, LENGTH, 40, &[]), draw(1, LENGTH, 40, &[]));
        assert_ne!(draw(1, LENGTH, 40, &[]), draw(2, LENGTH, 40, &[]));
        assert!(draw(1, LENGTH, 5, &[Kind::Rewind]).iter().all(|fault| fault.kind == Kind::Rewind));
    }

    #[test]
    fn every_full_drill_has_every_kind_and_overlaps() {
        for seed in 0..100 {
            let faults = draw(seed, LENGTH, 40, &[]);
            assert!(Kind::value_variants().iter().all(|&kind| faults.iter().any(|fault| fault.kind == kind)));
            assert!(faults.is_sorted_by_key(|fault| fault.at) && faults[39].at < LENGTH);
            assert!(faults.windows(2).filter(|pair| pair[1].at < pair[0].at + pair[0].lasts).count() >= 10);
        }
    }
}
