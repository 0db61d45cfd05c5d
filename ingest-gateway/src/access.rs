//! Tokens, devices, providers and their vehicles, as the compacted access topic tells them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use foldhash::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::Deserialize;
use wayfold_journey::{DeviceId, VehicleId};
use wayfold_protocols::clock::Binding;
use wayfold_service::access::{hash, is_same};
use wayfold_service::http::{Problem, bearer_token};
use wayfold_service::kafka::{Followed, follow};
use wayfold_service::{Config, now_ms};

use crate::admission::Sender;

#[derive(Deserialize)]
struct Token {
    provider_id: Option<VehicleId>,
    expires_at: Option<i64>,
}

type Bindings = HashMap<VehicleId, Box<[Binding]>>;

#[derive(Default)]
pub struct Known {
    /// By their hashes.
    tokens: HashMap<String, Token>,
    vehicles: Bindings,
    devices: Bindings,
    providers: Bindings,
}

impl Known {
    pub fn device(&self, device: &DeviceId) -> &[Binding] {
        self.devices.get(device.key()).map_or(&[], |bindings| bindings)
    }

    /// To its providers.
    pub fn vehicle(&self, vehicle: &str) -> &[Binding] {
        self.vehicles.get(vehicle).map_or(&[], |bindings| bindings)
    }

    pub fn provider(&self, provider: &VehicleId) -> &[Binding] {
        self.providers.get(provider).map_or(&[], |bindings| bindings)
    }

    /// Forgets the key first, so that a record that cannot be read grants nothing.
    fn learn(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let (kind, id) = str::from_utf8(key)?.split_once('/').context("the key has no kind")?;
        let bindings = match kind {
            "tokens" => {
                self.tokens.remove(id);
                self.tokens.extend(value.map(serde_json::from_slice).transpose()?.map(|token| (id.into(), token)));
                return Ok(());
            }
            "vehicles" => &mut self.vehicles,
            "devices" => &mut self.devices,
            "providers" => &mut self.providers,
            // A later version may have more to tell.
            _ => return Ok(()),
        };
        let id = VehicleId::new(id)?;
        bindings.remove(&id);
        bindings.extend(value.map(serde_json::from_slice).transpose()?.map(|spans| (id, spans)));
        Ok(())
    }
}

pub struct Access {
    configured_token: Option<String>,
    known: RwLock<Known>,
    is_loaded: AtomicBool,
}

impl Followed for Access {
    fn take(&self, key: &[u8], value: Option<&[u8]>, _: i64) {
        if let Err(error) = self.known.write().learn(key, value) {
            tracing::warn!(%error, "a record of the access topic is unreadable");
        }
    }

    fn reached_end(&self) {
        self.is_loaded.store(true, Ordering::Release);
    }
}

impl Access {
    pub fn open(config: &Config) -> Result<Arc<Self>> {
        Self::follow(config, Some(config.gateway.token.token("gateway.token")?.into()))
    }

    pub fn follow(config: &Config, configured_token: Option<String>) -> Result<Arc<Self>> {
        let access = Arc::new(Self { configured_token, known: RwLock::default(), is_loaded: false.into() });
        follow(&config.kafka, &config.kafka.access_topic, Arc::downgrade(&access))?;
        Ok(access)
    }

    /// Until then a token may seem good whose revocation is still to be read.
    pub fn fault(&self) -> Option<String> {
        (!self.is_loaded.load(Ordering::Acquire)).then(|| "the access topic has not been read yet".into())
    }

    pub fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read()
    }

    pub fn sender(&self, headers: &HeaderMap, protocol: &'static str) -> Result<Sender, Problem> {
        let given = bearer_token(headers)?;
        if let Some(fault) = self.fault() {
            return Err(Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{fault}; send the whole request again"),
            ));
        }
        if self.configured_token.as_ref().is_some_and(|configured| is_same(given, configured)) {
            return Ok(Sender::anyone(protocol));
        }
        let known = self.known();
        let token =
            known.tokens.get(&hash(given)).filter(|token| token.expires_at.is_none_or(|at| at * 1000 > now_ms()));
        token
            .map(|token| Sender { protocol, provider: token.provider_id.clone(), any_vehicle: false })
            .ok_or_else(Problem::invalid_token)
    }
}
