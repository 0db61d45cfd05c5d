//! The fence and the row guard, each struck directly.

use wayfold_journey::{Law, LookBack, VehicleId};
use wayfold_store::{Batch, Commit, Counts, Error, Lane, Setup, Store, StoredVehicle};

use crate::fleet::driving;
use crate::process::finish;
use crate::verdicts::{then_standing, trip};
use crate::world::Servers;

const LOOK_BACK: LookBack = LookBack { seconds: 1800, events: 10 };

async fn migrated() -> (Servers, Setup, Lane, Law) {
    let servers = Servers::start();
    finish(&mut servers.command("migrate", &[])).unwrap();
    let store = Store::new(&servers.stack.postgres.url(), 1).unwrap();
    let setup = store.setup().await.unwrap();
    let (lane, law) = (store.lane().await.unwrap(), setup.rules.unregistered_law());
    (servers, setup, lane, law)
}

fn batch(first_offset: i64, next_offset: i64) -> Commit {
    let batch = Batch { first_offset, next_offset, read_until: 0, last_record: 0, counts: Counts::default() };
    Commit { batch: Some(batch), flushed_offset: next_offset, ..Commit::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_newest_owner_commits_and_only_at_the_cursor() {
    let (servers, setup, mut lane, law) = migrated().await;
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
        vehicles: vec![vehicle.seal(seq, LOOK_BACK, &law)],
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
    let (servers, setup, mut lane, law) = migrated().await;
    let mut owner = lane.claim(&setup, 0, "owner", 1).await.unwrap();
    let mut vehicle = StoredVehicle::new(VehicleId::new("A").unwrap(), 0);
    then_standing(trip("A", "D", 1_800_000_000, 5), 20)
        .into_iter()
        .for_each(|(_, event)| vehicle.ledger.append(event, &law));
    let stale = "select ensure_day('2027-01-15', '2027-01-15T00:00+07');
                 insert into closed_period values ('A', 'epoch', to_timestamp(1800000360), 'unknown')";
    servers.sql(stale).await;
    let write = vehicle.seal(9, LOOK_BACK, &law);
    lane.commit(&mut owner, &Commit { vehicles: vec![write], ..batch(0, 10) }).await.unwrap();
    assert_eq!(servers.sql("select kind, (select count(*) from batch_commit) from closed_period").await, "drive|1");
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_that_share_a_transaction_commit_all_or_none_and_keep_their_journals_apart() {
    let (servers, setup, mut lane, law) = migrated().await;
    let (mut claims, mut commits) = (Vec::new(), Vec::new());
    for partition in 0..2 {
        let mut claim = lane.claim(&setup, partition, "owner", 1).await.unwrap();
        let (mut first, mut second) = (batch(0, 1000), Commit { flushed_offset: 1000, ..batch(1000, 2000) });
        // Enough for several rows of the journal.
        for slot in 0..1000 {
            let event = |second| driving(&format!("P{partition}S{slot}"), 1_800_000_000, second);
            let mut vehicle = StoredVehicle::new(event(0).0, slot);
            vehicle.ledger.append(event(0).1, &law);
            first.vehicles.push(vehicle.seal(999, LOOK_BACK, &law));
            let written = vehicle.ledger.packed().len();
            vehicle.ledger.append(event(i64::from(partition * 1000 + slot + 1)).1, &law);
            if slot % 7 > 0 {
                second.journal.push(slot, &vehicle.ledger.packed()[written..]);
            }
        }
        lane.commit(&mut claim, &first).await.unwrap();
        claims.push(claim);
        commits.push(second);
    }
    let heir = lane.claim(&setup, 1, "heir", 2).await.unwrap();
    let outcome = lane.commit_together(&[(&claims[0], &commits[0]), (&claims[1], &commits[1])]).await;
    assert!(matches!(outcome, Err(Error::Fenced(_))), "{outcome:?}");
    assert_eq!(servers.sql("select max(next_offset), (select count(*) from journal) from partitions").await, "1000|0");

    lane.commit_together(&[(&claims[0], &commits[0]), (&heir, &commits[1])]).await.unwrap();
    let journalled =
        "select count(*), bool_and(extract(epoch from ts) = 1800000001 + partition * 1000 + slot and slot % 7 > 0),
                          (select count(*) > 2 from journal)
                      from all_events join vehicle_state using (vehicle_id) where stored_in = 'journal'";
    assert_eq!(servers.sql(journalled).await, "1714|t|t");
}
