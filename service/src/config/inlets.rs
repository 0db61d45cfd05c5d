//! The settings of ports, devices and providers' queues.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Secret, positive};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub listen: SocketAddr,
    #[serde(default)]
    pub tls: bool,
    #[serde(default)]
    pub proxy_protocol: bool,
}

impl Port {
    pub fn plain(listen: SocketAddr) -> Self {
        Self { listen, tls: false, proxy_protocol: false }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Devices {
    pub secret: Secret,
    pub accept_unregistered: bool,
    pub max_connections: NonZeroU32,
    pub fixes_per_s: NonZeroU32,
    #[serde(with = "humantime_serde")]
    pub login_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub closing_time: Duration,
}

impl Default for Devices {
    fn default() -> Self {
        Self {
            secret: Secret::default(),
            accept_unregistered: false,
            max_connections: positive(100_000_u32),
            fixes_per_s: positive(1_000_u32),
            login_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_mins(30),
            closing_time: Duration::from_secs(5),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    pub url: Secret,
    pub queue: String,
    #[serde(default)]
    pub any_vehicle: bool,
}
