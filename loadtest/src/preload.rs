//! Stores a fleet as if it had been reporting all along.

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::task::spawn_blocking;
use wayfold_journey::{History, Law, LookBack};
use wayfold_proto::{partition_of, v1};
use wayfold_simulator::{Vehicle, plate};
use wayfold_store::{Store, StoredVehicle, VehicleWrite};

use crate::database::Database;
use crate::traffic::Fleet;

pub const LANES: usize = 4;
const VEHICLES_PER_COMMIT: usize = 2_000;
/// As often as a live vehicle's row is written, so that its track rows get their live size.
const EVENTS_PER_SEAL: usize = 10;

pub struct Preloaded {
    /// Ready to go on.
    pub vehicle: Vehicle,
    /// The events that its stored past lacks, as an `EventBatch`.
    pub backlog: Vec<u8>,
}

fn live_through_past(
    fleet: Fleet,
    (number, slot): (u32, i32),
    look_back: LookBack,
    law: &Law,
) -> (Preloaded, VehicleWrite) {
    let (vehicle, mut past) = fleet.vehicle(number);
    let missing = past.drain(fleet.backlog_in(number, &past)).map(|event| v1::Event::of(&vehicle.id, &event));
    let backlog = v1::EventBatch { events: missing.collect() }.encode_to_vec();
    let (mut state, mut history) = (StoredVehicle::new(vehicle.id.clone(), slot), History::default());
    for events in past.chunks(EVENTS_PER_SEAL) {
        events.iter().for_each(|event| state.ledger.append(event.clone(), law));
        let sealed = state.ledger.seal(look_back, law).history;
        history.tracks.extend(sealed.tracks);
        // Only a correction or the API reads past results, and the baselines start without them.
        for change in sealed.changes.into_iter().filter(|_| fleet.long_past_s(number).is_some()) {
            history.changes.retain(|earlier| earlier.key() != change.key());
            history.changes.push(change);
        }
    }
    let mut write = state.seal(-1, look_back, law);
    write.sealed.history = history;
    (Preloaded { vehicle, backlog }, write)
}

/// Gives every database the same stored vehicles.
pub async fn preload(fleet: Fleet, databases: &[Database]) -> Result<Vec<Preloaded>> {
    eprintln!("storing {} vehicles", fleet.vehicles);
    let Database { setup, config, .. } = &databases[0];
    let (partitions, look_back) = (setup.topic.partitions, config.processor.look_back());
    let mut numbers = vec![Vec::new(); partitions as usize];
    (0..fleet.vehicles).for_each(|number| numbers[partition_of(&plate(number), partitions) as usize].push(number));
    let store = async |partition: i32, numbers: Vec<u32>| {
        let mut preloaded = Vec::new();
        for chunk in numbers.chunks(VEHICLES_PER_COMMIT) {
            let named: Vec<_> = chunk.iter().copied().zip(preloaded.len() as i32..).collect();
            let law = setup.rules.unregistered_law();
            let live = move || named.into_iter().map(|named| live_through_past(fleet, named, look_back, &law)).unzip();
            let (vehicles, writes): (Vec<_>, Vec<_>) = spawn_blocking(live).await?;
            try_join_all(databases.iter().map(|database| database.preload(partition, &writes))).await?;
            preloaded.extend(vehicles);
        }
        anyhow::Ok(preloaded)
    };
    let stored = stream::iter((0..).zip(numbers)).map(|(partition, numbers)| store(partition, numbers));
    stored.buffered(LANES).try_concat().await
}

/// Leaves none of the preloading's work to the timed window.
pub async fn settle(store: &Store) -> Result<()> {
    let lane = store.lane().await?;
    lane.execute("vacuum analyze", &[]).await?;
    Ok(lane.execute("checkpoint", &[]).await.map(drop)?)
}
