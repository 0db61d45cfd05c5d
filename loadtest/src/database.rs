//! One design under test, with a database and a consumer group of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use tokio_util::sync::CancellationToken;
use wayfold_journey::{Fold, Law, Outcome, Results, Timeline, VehicleId};
use wayfold_service::config::Secret;
use wayfold_service::{Config, Health};
use wayfold_simulator::plate;
use wayfold_store::{Commit, DriverState, Frame, Lane, Reading, Setup, Store, VehicleWrite};

use crate::baseline::{self, Baseline};
use crate::bench::Servers;
use crate::preload;
use crate::traffic::Fleet;
use crate::window::{Figures, Plan, Progress, measure};

const VERIFIED_VEHICLES: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    PerEvent,
    BatchedRows,
    Wayfold,
}

pub struct Design {
    pub kind: Kind,
    pub config: Config,
    pub store: Store,
    pub setup: Setup,
    /// For a baseline.
    pub events_per_transaction: usize,
}

impl Kind {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no design is hidden").get_name().into()
    }
}

impl Design {
    pub async fn create(kind: Kind, Servers { stack, config, topic, admin }: &Servers) -> Result<Self> {
        let (name, mut config) = (kind.name(), config.clone());
        admin.lane().await?.execute(&format!("create database \"{name}\""), &[]).await?;
        config.database.url = Secret(stack.postgres.url_of(&name));
        config.kafka.group = name;
        let store = Store::new(config.database.url()?, preload::LANES)?;
        let setup = store.migrate(topic, None).await?;
        if kind != Kind::Wayfold {
            baseline::create_tables(&store.lane().await?).await?;
        }
        Ok(Self { kind, config, store, setup, events_per_transaction: 1 })
    }

    pub async fn preload(&self, partition: i32, vehicles: &[VehicleWrite]) -> Result<()> {
        let mut lane = self.store.lane().await?;
        if self.kind != Kind::Wayfold {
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

    /// Leaves none of the preloading's work to the timed window.
    pub async fn settle(&self) -> Result<()> {
        let lane = self.store.lane().await?;
        lane.execute("vacuum analyze", &[]).await?;
        Ok(lane.execute("checkpoint", &[]).await.map(drop)?)
    }

    pub async fn drain(&self, plan: &Plan, admin: &Store) -> Result<Figures> {
        let (stop, health) = (CancellationToken::new(), Health::default());
        let baseline = Arc::new(Baseline {
            store: Store::new(self.config.database.url()?, self.config.processor.lanes.get())?,
            law: self.setup.rules.unregistered_law(),
            events_per_transaction: self.events_per_transaction,
            committed: 0.into(),
        });
        let progress = async || match self.kind {
            Kind::Wayfold => {
                let sql = "select sum(next_offset)::int8, sum(unflushed_records)::int8 from partitions";
                let sums = self.store.lane().await?.query(sql, &[]).await?;
                Ok(Progress { committed: sums[0].get::<_, i64>(0) as u64, unflushed: sums[0].get::<_, i64>(1) as u64 })
            }
            _ => Ok(Progress { committed: baseline.committed.load(Ordering::Relaxed), unflushed: 0 }),
        };
        let timed = async {
            let _stop = stop.drop_guard_ref();
            stop.run_until_cancelled(measure(plan, admin, progress)).await.context("the design stopped early")?
        };
        let work = async {
            let _stop = stop.drop_guard_ref();
            if self.kind == Kind::Wayfold {
                return wayfold_processor::run(&self.config, &health, stop.clone()).await;
            }
            let (baseline, abort) = (baseline.clone(), stop.clone());
            let work = move |feed| {
                let (drain, abort) = (baseline.clone().drain(feed), abort.clone());
                async move {
                    if let Err(error) = drain.await {
                        tracing::error!("{error:#}");
                        abort.cancel();
                    }
                }
            };
            wayfold_processor::consume(&self.config, &health, stop.clone(), work).await
        };
        let (figures, worked) = tokio::join!(timed, work);
        worked.and(figures)
    }

    /// Holds a sample of the stored states against a plain fold of the same events.
    pub async fn verify(&self, fleet: Fleet) -> Result<()> {
        let law = self.setup.rules.unregistered_law();
        for number in (0..fleet.vehicles).step_by(fleet.vehicles.div_ceil(VERIFIED_VEHICLES) as usize) {
            let id = plate(number);
            let Some((newest_ts, fold)) = self.stored(&id, &law).await? else { bail!("{id} has no state") };
            ensure!(fold == fleet.expected(number, newest_ts, &law), "the stored state of {id} differs from the fold");
        }
        for number in (0..fleet.late_vehicles).step_by(fleet.late_vehicles.div_ceil(VERIFIED_VEHICLES).max(1) as usize)
        {
            let id = plate(number);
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
        if self.kind != Kind::Wayfold {
            let state = baseline::read_states(&lane, &[id.as_str()]).await?.pop_first();
            return Ok(state.map(|(_, state)| (state.newest_ts, state.fold)));
        }
        let read = async |lane: &Lane| lane.read(id, law.rules()).await?.map(Reading::caught_up).transpose();
        let Some(Reading { vehicle, .. }) = lane.transaction(Frame::READ, read).await? else { return Ok(None) };
        Ok(vehicle.ledger.newest_ts().map(|newest_ts| (newest_ts, vehicle.ledger.fold().clone())))
    }
}
