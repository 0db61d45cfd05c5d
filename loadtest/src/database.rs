//! The database of one design under test, with a consumer group of its own.

use anyhow::{Context, Result, ensure};
use wayfold_journey::{Fold, Law, Outcome, Results, Timeline, VehicleId};
use wayfold_service::Config;
use wayfold_service::config::Secret;
use wayfold_store::{Commit, DriverState, Frame, Lane, Reading, Setup, Store, VehicleWrite};

use crate::bench::Servers;
use crate::traffic::{Fleet, sample};
use crate::{baseline, preload};

pub struct Database {
    name: String,
    /// Whether it has the baselines' tables too, and uses those.
    pub is_baseline: bool,
    pub config: Config,
    pub store: Store,
    pub setup: Setup,
}

impl Database {
    pub async fn create(is_baseline: bool, servers: &Servers) -> Result<Self> {
        let database =
            Self::new(if is_baseline { "baseline" } else { "wayfold" }, "template1", is_baseline, servers).await?;
        if is_baseline {
            baseline::create_tables(&database.store.lane().await?).await?;
        }
        Ok(database)
    }

    /// For one trial of several.
    pub async fn copy(&mut self, number: usize, servers: &Servers) -> Result<Self> {
        // A template may have no connections.
        self.store = Store::new(self.config.database.url()?, preload::LANES)?;
        Self::new(&format!("{}_{number}", self.name), &self.name, self.is_baseline, servers).await
    }

    async fn new(name: &str, template: &str, is_baseline: bool, servers: &Servers) -> Result<Self> {
        servers.admin.lane().await?.execute(&format!("create database {name} template {template}"), &[]).await?;
        let mut config = servers.config.clone();
        (config.database.url, config.kafka.group) = (Secret(servers.stack.postgres.url_of(name)), name.into());
        let store = Store::new(config.database.url()?, preload::LANES)?;
        let setup = store.migrate(&servers.topic, None).await?;
        Ok(Self { name: name.into(), is_baseline, config, store, setup })
    }

    /// One that the benchmark has not made.
    pub async fn deployed(url: &str) -> Result<Self> {
        let store = Store::new(url, preload::LANES)?;
        Ok(Self {
            name: String::new(),
            is_baseline: false,
            config: Config::default(),
            setup: store.setup().await?,
            store,
        })
    }

    /// For the sessions that begin afterwards.
    pub async fn set(&self, setting: &str) -> Result<()> {
        Ok(self
            .store
            .lane()
            .await?
            .execute(&format!("alter database {} set {setting}", self.name), &[])
            .await
            .map(drop)?)
    }

    /// Its vacuuming must not be charged to the next trial.
    pub async fn delete(self, servers: &Servers) -> Result<()> {
        let sql = format!("drop database {} with (force)", self.name);
        drop(self);
        Ok(servers.admin.lane().await?.execute(&sql, &[]).await.map(drop)?)
    }

    pub async fn preload(&self, partition: i32, vehicles: &[VehicleWrite]) -> Result<()> {
        let mut lane = self.store.lane().await?;
        if self.is_baseline {
            return baseline::insert_states(&lane, vehicles).await;
        }
        let known = |vehicle: &VehicleWrite| {
            let fold = Fold::decode(&vehicle.sealed.snapshot.fold_state).ok()?;
            let lone_spell = fold.open_spell().map(|spell| (vehicle.id.clone(), spell.start));
            let driver = fold.open_spell().map_or(fold.driver(), |spell| spell.driver.as_ref())?;
            Some((driver.clone(), DriverState { vehicles: vec![vehicle.id.clone()], lone_spell }))
        };
        let drivers: Vec<_> = vehicles.iter().filter_map(known).collect();
        lane.write_driver_states(&drivers.iter().map(|(driver, state)| (driver, state)).collect::<Vec<_>>()).await?;
        let mut claim = lane.claim(&self.setup, partition, "preload", 0).await?;
        Ok(lane.commit(&mut claim, &Commit { vehicles: vehicles.to_vec(), ..Commit::default() }).await?)
    }

    /// Holds a sample of the stored states against a plain fold of the same events.
    pub async fn verify(&self, fleet: Fleet) -> Result<()> {
        let law = self.setup.rules.unregistered_law();
        for number in sample(fleet.vehicles) {
            let id = fleet.plate(number);
            let Some((newest_ts, fold)) = self.stored(&id, &law).await? else {
                // On a deployment, a vehicle has none until its first turn.
                ensure!(fleet.tag.is_some(), "{id} has no state");
                continue;
            };
            ensure!(fold == fleet.expected(number, newest_ts, &law), "the stored state of {id} differs from the fold");
        }
        for number in sample(fleet.late_vehicles) {
            let id = fleet.plate(number);
            let (newest_ts, results) = self.results(&id).await?.with_context(|| format!("{id} has no state"))?;
            let expected = Timeline::of(id.clone(), fleet.events(number, newest_ts), &law).results;
            ensure!(
                Results { stints: Vec::new(), ..expected } == results,
                "the corrected results of {id} differ from the fold"
            );
        }
        Ok(())
    }

    async fn results(&self, id: &VehicleId) -> Result<Option<(i64, Results)>> {
        let read = async |lane: &Lane| {
            let Some(reading) = lane.read(id, &self.setup.rules).await?.map(Reading::caught_up).transpose()? else {
                return Ok(None);
            };
            let newest_ts = reading.vehicle.ledger.newest_ts().unwrap_or(0);
            let outcomes = lane.results(&reading, &(0..newest_ts + 1)).await?.0;
            let shown = outcomes.into_iter().filter(|outcome| !matches!(outcome, Outcome::Stint(_)));
            Ok(Some((newest_ts, Results::new(id, shown.collect()))))
        };
        Ok(self.store.lane().await?.transaction(Frame::READ, read).await?)
    }

    async fn stored(&self, id: &VehicleId, law: &Law) -> Result<Option<(i64, Fold)>> {
        let mut lane = self.store.lane().await?;
        if self.is_baseline {
            let state = baseline::read_states(&lane, &[id.as_str()], false).await?.pop_first();
            return Ok(state.map(|(_, state)| (state.newest_ts, state.fold)));
        }
        let read = async |lane: &Lane| lane.read(id, law.rules()).await?.map(Reading::caught_up).transpose();
        let Some(Reading { vehicle, .. }) = lane.transaction(Frame::READ, read).await? else { return Ok(None) };
        Ok(vehicle.ledger.newest_ts().map(|newest_ts| (newest_ts, vehicle.ledger.fold().clone())))
    }
}
