//! Requests for refolds that reach back over the edge of retention.

use prost::Message;
use wayfold_journey::{Cause, Utc};
use wayfold_proto::v1;
use wayfold_store::{Claim, Commit, Correction, DeadLetter, Waiting};

pub fn reaches_before(edge: i64, waiting: &Waiting) -> bool {
    waiting.requests[0].from < edge
}

/// Queues them again from the edge on. Earlier events become dead letters, but for replayed ones, which were counted
/// when they first came.
pub fn cut_at(edge: i64, waiting: &[Waiting], claim: &Claim) -> Commit {
    let mut commit = Commit::between_batches(claim);
    for vehicle @ Waiting { id, requests, .. } in waiting {
        let reaching = requests.partition_point(|request| request.from < edge);
        commit.served.add(vehicle, reaching);
        for request in &requests[..reaching] {
            let (rest, too_old) = request.clone().cut_at(edge);
            commit.corrections.extend(rest.map(|request| Correction { id: id.clone(), request }));
            commit.dead_letters.extend(too_old.iter().filter(|_| request.cause != Cause::Replay).map(|event| {
                DeadLetter {
                    offset: None,
                    received_at_ms: event.received_at * 1000,
                    reason: format!("history before {} has expired", Utc(edge)),
                    payload: v1::Event::of(id, event).encode_to_vec(),
                }
            }));
        }
    }
    commit.served.new_events = commit.dead_letters.len() as i64;
    commit
}
