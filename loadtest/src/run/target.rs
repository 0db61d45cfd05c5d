//! Where the traffic goes: roles that the benchmark starts, or a deployment.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use reqwest::Client;
use serde::Deserialize;
use wayfold_localstack::free_port;
use wayfold_service::access::new_token;
use wayfold_service::config::{Port, Secret, loopback};
use wayfold_service::http::loopback_client;
use wayfold_simulator::Wire;

use crate::database::Database;
use crate::role::{Role, Running};
use crate::traffic::TAGGED;

/// The fields are those of `dev.json`.
#[derive(Deserialize)]
pub struct Target {
    pub ingest_url: String,
    #[serde(default)]
    pub api_url: String,
    pub token: String,
    database_url: String,
    #[serde(skip, default = "loopback_client")]
    pub client: Client,
    #[serde(skip)]
    pub device_address: Option<SocketAddr>,
}

impl Target {
    pub async fn start(
        database: &Database,
        with_api: bool,
        wire: Option<Wire>,
        folder: &Path,
    ) -> Result<(Self, Vec<Running>)> {
        let (mut config, token) = (database.config.clone(), new_token());
        (config.gateway.token, config.api.token) = (Secret(token.clone()), Secret(token.clone()));
        (config.gateway.listen, config.api.listen) = (loopback(free_port(None)?), loopback(free_port(None)?));
        let device_address = match wire.map(Wire::protocol) {
            None | Some("feed") => config.gateway.listen,
            Some(protocol) => {
                config.ports.entry(protocol.into()).or_insert(Port::plain(loopback(free_port(None)?))).listen
            }
        };
        config.devices.secret = Secret(new_token());
        let roles = [Role::Gateway, Role::Processor, Role::Worker].into_iter().chain(with_api.then_some(Role::Api));
        let roles: Vec<_> = roles.map(|role| Running::start(role, &config, None, folder)).collect::<Result<_>>()?;
        let owned = "select bool_and(owner is not null and owner <> 'preload') from partitions";
        while !database.store.lane().await?.query(owned, &[]).await?[0].get::<_, bool>(0) {
            roles.iter().try_for_each(Running::check)?;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        for role in &roles {
            role.ready().await?;
        }
        let [ingest_url, api_url] =
            [config.gateway.listen, config.api.listen].map(|address| format!("http://{address}"));
        let (database_url, device_address) = (config.database.url.0, Some(device_address));
        Ok((Self { ingest_url, api_url, token, database_url, client: loopback_client(), device_address }, roles))
    }

    /// Refuses a deployment that has real vehicles: events cannot be taken back, and theirs would spoil the timing.
    pub async fn deployment(file: &Path) -> Result<(Self, Database)> {
        let read = || anyhow::Ok(serde_json::from_str::<Self>(&std::fs::read_to_string(file)?)?);
        let mut target = read().with_context(|| file.display().to_string())?;
        if [&target.ingest_url, &target.api_url].iter().any(|url| url.starts_with("https:")) {
            target.client = Client::builder().build()?;
        }
        let database = Database::deployed(&target.database_url).await?;
        let others = "select vehicle_id from vehicle_state where not starts_with(vehicle_id, $1) limit 1";
        let other =
            database.store.lane().await?.query(others, &[&TAGGED]).await?.pop().map(|row| row.get::<_, String>(0));
        ensure!(
            other.is_none(),
            "the deployment has vehicles of its own, such as {}; use one that has had only test traffic",
            other.unwrap_or_default()
        );
        Ok((target, database))
    }
}
