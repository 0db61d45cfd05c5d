//! A fleet whose devices each speak their protocol on a socket of their own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;
use wayfold_input::registry::{Entry, Kind};
use wayfold_journey::{Event, TIME_RANGE};
use wayfold_service::listen::raise_file_limit;
use wayfold_simulator::{Route, Tracker, Wire};
use wayfold_store::{Edit, Store};

use super::sender::Receipt;
use super::target::Target;
use crate::processes::Processes;
use crate::traffic::Fleet;

const SPARE_FILES: u64 = 1_024;
const LOGINS_AT_ONCE: usize = 64;
/// For the gateway to read what the worker has delivered.
const LEARNING_TIME: Duration = Duration::from_secs(1);

pub struct Devices {
    /// By their vehicles' numbers.
    trackers: Vec<Arc<Mutex<Tracker>>>,
}

pub fn wire(name: &str) -> Result<Wire, String> {
    let found = Wire::ALL.into_iter().find(|(known, _)| *known == name).map(|(_, wire)| wire);
    found.ok_or_else(|| format!("it must be one of {}", Wire::ALL.map(|(name, _)| name).join(", ")))
}

impl Devices {
    /// Registers them and logs them in. Also gives what that has added to the gateway's memory, for each.
    pub async fn connect(wire: Wire, fleet: Fleet, target: &Target, store: &Store) -> Result<(Self, u64)> {
        let files = raise_file_limit()?;
        ensure!(
            u64::from(fleet.vehicles) + SPARE_FILES <= files,
            "a process may open {files} files here; lower --vehicles"
        );
        eprintln!("connecting {} devices", fleet.vehicles);
        let entry = |number| {
            let attributes = [("vehicle_id".into(), fleet.plate(number).to_string())].into();
            let id = Kind::Devices.normal_id(&wire.device_id(number)).expect("it is digits");
            (id, vec![Entry { from: TIME_RANGE.start, until: TIME_RANGE.end, attributes }])
        };
        store
            .lane()
            .await?
            .register(Kind::Devices, Edit::Add, &(0..fleet.vehicles).map(entry).collect(), "loadtest", drop)
            .await?;
        while !store.lane().await?.query("select from outbox where receiver = 'access' limit 1", &[]).await?.is_empty()
        {
            tokio::time::sleep(LEARNING_TIME / 10).await;
        }
        tokio::time::sleep(LEARNING_TIME).await;

        let address = target.device_address.context("the target has no port for devices")?;
        let route = Route { address, client: target.client.clone(), token: target.token.clone() };
        let id =
            |number| if wire.protocol() == "feed" { fleet.plate(number).to_string() } else { wire.device_id(number) };
        let tracker = |number| Arc::new(Mutex::new(Tracker::new(wire, id(number), route.clone())));
        let (devices, processes) = (Self { trackers: (0..fleet.vehicles).map(tracker).collect() }, Processes::watch()?);
        let gateway_bytes = || processes.now().get("gateway").map_or(0, |used| used.peak_bytes);
        let before = gateway_bytes();
        devices.settle().await?;
        Ok((devices, (gateway_bytes() - before) / u64::from(fleet.vehicles)))
    }

    /// A device that still waits for an answer sends these after it.
    pub fn send(&self, number: u32, events: Vec<Event>) -> impl Future<Output = Result<Receipt>> + use<> {
        let tracker = self.trackers[number as usize].clone();
        async move {
            let mut tracker = tracker.lock().await;
            tracker.send(&events).await?;
            Ok(Receipt { acknowledged: events.len() as i64, retries: std::mem::take(&mut tracker.retries) })
        }
    }

    /// Has each log in, or make sure that all it has sent was taken.
    pub async fn settle(&self) -> Result<()> {
        let settle = |tracker: Arc<Mutex<Tracker>>| async move { tracker.lock().await.settle().await };
        Ok(stream::iter(self.trackers.clone()).map(settle).buffer_unordered(LOGINS_AT_ONCE).try_collect().await?)
    }
}
