//! The API. `routes` lists every route with the roles that may call it, and `sight` is what an operator sees.

mod caller;
mod driver;
mod evidence;
mod gateways;
mod page;
mod range;
mod receivers;
mod records;
mod refusal;
mod registry;
mod routes;
mod sight;
mod tokens;
mod vehicle;
mod violations;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use tokens::TokenOrder;
use tokio_util::sync::CancellationToken;
use wayfold_journey::RuleSet;
use wayfold_service::http::serve;
use wayfold_service::listen::Listener;
use wayfold_service::{Config, Health};
use wayfold_store::{Frame, Lane, Store};

use crate::refusal::Refusal;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

type Result<T> = std::result::Result<T, Refusal>;
type Shared = axum::extract::State<Arc<Api>>;

pub struct Api {
    store: Store,
    /// An administrator's, with which the first stored ones are made.
    token: String,
    fault: Mutex<Option<String>>,
}

impl Api {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            token: config.api.token.token("api.token")?.into(),
            store: Store::new(config.database.url()?, config.api.connections.get())?,
            fault: Mutex::new(Some("the database has not answered yet".into())),
        })
    }

    pub async fn run(self, listener: Listener, health: &Health, shutdown: CancellationToken) -> anyhow::Result<()> {
        let api = Arc::new(self);
        let watched = api.clone();
        health.unready_when(move || watched.fault.lock().clone());
        tracing::info!(address = %listener.address(), "the API is listening");
        let watch = shutdown.run_until_cancelled(api.watch_database());
        tokio::join!(serve(listener, routes::all(&api), shutdown.clone()), watch);
        Ok(())
    }

    async fn watch_database(&self) {
        loop {
            let fault = self.store.setup().await.err().map(|error| error.to_string());
            let before = std::mem::replace(&mut *self.fault.lock(), fault.clone());
            if let Some(fault) = fault.filter(|fault| Some(fault) != before.as_ref()) {
                tracing::warn!(%fault, "the API cannot read the database");
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    /// Runs `body` on one snapshot of the database, with the rules that hold in it.
    async fn read<T>(&self, body: impl AsyncFnOnce(&Lane, RuleSet) -> Result<T>) -> Result<T> {
        let with_rules = async move |lane: &Lane| Ok(body(lane, lane.newest_law().await?.1).await);
        self.store.lane().await?.transaction(Frame::READ, with_rules).await?
    }
}
