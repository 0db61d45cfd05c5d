//! Lets the batches that fall due together share a transaction. A statement costs PostgreSQL as much before its first
//! row as for dozens more, and a partition's batch of live traffic has only a few.
//!
//! A convoy forms when a lane is free. Only then do its partitions take their batches, which have grown meanwhile.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use wayfold_store::{Claim, Commit, Lane, Store};

/// For the partitions whose batches fall due on the same tick to wake.
const MUSTER: Duration = Duration::from_millis(1);
/// Keeps a transaction short when many partitions have rows falling due at once.
const MAX_WEIGHT: usize = 10_000;

/// Neither queue needs a bound of its own: a partition has one entry at most.
pub struct Convoys(mpsc::UnboundedSender<Waiting>);

struct Waiting {
    records: usize,
    called: oneshot::Sender<Place>,
}

/// The convoy leaves once each of its places has been used or dropped.
pub struct Place(mpsc::UnboundedSender<Load>);

struct Load {
    claim: Claim,
    commit: Commit,
    /// Takes the commit back, and whether it has succeeded.
    answer: oneshot::Sender<(Commit, bool)>,
}

impl Convoys {
    /// A convoy takes no further partition once it has `max_records`.
    pub fn start(store: Store, max_records: usize) -> Self {
        let (waiting, queue) = mpsc::unbounded_channel();
        tokio::spawn(form(store, queue, max_records));
        Self(waiting)
    }

    /// Waits for a place. There is none while the database is away.
    pub async fn join(&self, records: usize) -> Option<Place> {
        let (called, place) = oneshot::channel();
        self.0.send(Waiting { records, called }).ok()?;
        place.await.ok()
    }
}

impl Place {
    /// Gives the commit back, and whether it has succeeded. If not, it must be tried alone to learn why.
    pub async fn commit(self, claim: &mut Claim, commit: Commit) -> anyhow::Result<(Commit, bool)> {
        let (answer, answered) = oneshot::channel();
        self.0.send(Load { claim: claim.clone(), commit, answer }).ok();
        drop(self);
        let (commit, committed) = answered.await?;
        if committed {
            claim.advance(&commit);
        }
        Ok((commit, committed))
    }
}

async fn form(store: Store, mut queue: mpsc::UnboundedReceiver<Waiting>, max_records: usize) {
    while let Some(first) = queue.recv().await {
        if first.records < max_records {
            tokio::time::sleep(MUSTER).await;
        }
        let Ok(lane) = store.lane().await else {
            while queue.try_recv().is_ok() {}
            continue;
        };
        let ((places, loads), mut next, mut records) = (mpsc::unbounded_channel(), Some(first), 0);
        while let Some(waiting) = next {
            waiting.called.send(Place(places.clone())).ok();
            records += waiting.records;
            next = if records < max_records { queue.try_recv().ok() } else { None };
        }
        tokio::spawn(carry(lane, loads));
    }
}

async fn carry(mut lane: Lane, mut arriving: mpsc::UnboundedReceiver<Load>) {
    let mut loads = Vec::new();
    while arriving.recv_many(&mut loads, usize::MAX).await > 0 {}
    loads.sort_by_key(|load| (load.claim.rule_generation, load.claim.partition));
    while let Some(first) = loads.first() {
        let mut weight = 0;
        let fits = |load: &&Load| {
            let before = weight;
            weight += load.commit.weight();
            before < MAX_WEIGHT && load.claim.rule_generation == first.claim.rule_generation
        };
        let parts: Vec<_> = loads.iter().take_while(fits).map(|load| (&load.claim, &load.commit)).collect();
        let committed =
            lane.commit_together(&parts).await.inspect_err(|error| tracing::debug!(%error, "a convoy failed"));
        let mut done: Vec<_> = loads.drain(..parts.len()).collect();
        // Whoever wakes first is first at the budget of rows and at the corrections' lanes.
        fastrand::shuffle(&mut done);
        done.into_iter().for_each(|load| drop(load.answer.send((load.commit, committed.is_ok()))));
    }
}
