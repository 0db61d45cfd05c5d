//! The fence and the row guard, each struck directly.

use wayfold_journey::{LookBack, VehicleId};
use wayfold_store::{Batch, Commit, Counts, Error, Store, StoredVehicle};

use crate::fleet::driving;
use crate::process::finish;
use crate::verdicts::{then_standing, trip};
use crate::world::Servers;

fn batch(first_offset: i64, next_offset: i64) -> Commit {
    let batch = Batch { first_offset, next_offset, read_until: 0, last_record: 0, counts: Counts::default() };
    Commit { batch: Some(batch), flushed_offset: next_offset, ..Commit::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_newest_owner_commits_and_only_at_the_cursor() {
    let servers = Servers::start();
    finish(&mut servers.command("migrate", &[])).unwrap();
    let store = Store::new(&servers.stack.postgres.url(), 1).unwrap();
    let setup = store.setup().await.unwrap();
    let (mut lane, law) = (store.lane().await.unwrap(), setup.rules.unregistered_law());
    let fenced = |outcome| assert!(matches!(outcome, Err(Error::Fenced(_))), "{outcome:?}");

    let mut stale = lane.claim(&setup, 0, "stale", 1).await.unwrap();
    let mut owner = lane.claim(&setup, 0, "owner", 2).await.unwrap();
    fenced(lane.commit(&mut stale, &batch(0, 10)).await);
    fenced(lane.commit(&mut owner, &batch(1, 10)).await);
    lane.commit(&mut owner, &batch(0, 10)).await.unwrap();
    fenced(lane.commit(&mut owner, &batch(0, 10)).await);
    fenced(lane.commit(&mut owner, &batch(10, 5)).await);

    // A restored database hands out the same epoch again, but not the same token.
    servers.sql("update partition_owner set epoch = epoch - 1").await;
    let mut heir = lane.claim(&setup, 0, "heir", 3).await.unwrap();
    assert_eq!(heir.epoch, owner.epoch);
    fenced(lane.commit(&mut owner, &batch(10, 20)).await);

    let mut vehicle = StoredVehicle::new(VehicleId::new("A").unwrap(), 0);
    vehicle.ledger.append(driving("A", 1_800_000_000, 0).1, &law);
    let with = |vehicle: &mut StoredVehicle, seq, first, next| Commit {
        vehicles: vec![vehicle.seal(seq, LookBack { seconds: 1800, events: 10 }, &law)],
        ..batch(first, next)
    };
    let mut never_stored = vehicle.clone();
    lane.commit(&mut heir, &with(&mut vehicle, 19, 10, 20)).await.unwrap();
    let mut one_behind = vehicle.clone();
    lane.commit(&mut heir, &with(&mut vehicle, 29, 20, 30)).await.unwrap();
    fenced(lane.commit(&mut heir, &with(&mut never_stored, 39, 30, 40)).await);
    fenced(lane.commit(&mut heir, &with(&mut one_behind, 39, 30, 40)).await);
    fenced(lane.commit(&mut heir, &with(&mut vehicle, 28, 30, 40)).await);
    let left = "select max(next_offset), count(*), (select max(next_offset) from partitions) from batch_commit";
    assert_eq!(servers.sql(left).await, "30|3|30");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_result_takes_the_place_of_a_stale_one_with_its_key() {
    let servers = Servers::start();
    finish(&mut servers.command("migrate", &[])).unwrap();
    let store = Store::new(&servers.stack.postgres.url(), 1).unwrap();
    let setup = store.setup().await.unwrap();
    let (mut lane, law) = (store.lane().await.unwrap(), setup.rules.unregistered_law());
    let mut owner = lane.claim(&setup, 0, "owner", 1).await.unwrap();
    let mut vehicle = StoredVehicle::new(VehicleId::new("A").unwrap(), 0);
    then_standing(trip("A", "D", 1_800_000_000, 5), 20)
        .into_iter()
        .for_each(|(_, event)| vehicle.ledger.append(event, &law));
    let stale = "select ensure_day('2027-01-15', '2027-01-15T00:00+07');
                 insert into closed_period values ('A', 'epoch', to_timestamp(1800000360), 'unknown')";
    servers.sql(stale).await;
    let write = vehicle.seal(9, LookBack { seconds: 1800, events: 10 }, &law);
    lane.commit(&mut owner, &Commit { vehicles: vec![write], ..batch(0, 10) }).await.unwrap();
    assert_eq!(servers.sql("select kind, (select count(*) from batch_commit) from closed_period").await, "drive|1");
}
