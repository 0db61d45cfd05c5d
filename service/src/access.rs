//! Roles, and the tokens that carry them.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Administrator,
    Inspector,
    Operator,
    Provider,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Administrator, Self::Inspector, Self::Operator, Self::Provider];

    pub fn name(self) -> &'static str {
        ["administrator", "inspector", "operator", "provider"][self as usize]
    }
}

impl std::str::FromStr for Role {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|role| role.name() == name);
        found.ok_or("a role is administrator, inspector, operator or provider")
    }
}

fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

pub fn new_token() -> String {
    format!("wf_{}", BASE64_URL_SAFE_NO_PAD.encode(random_bytes()))
}

/// As Standard Webhooks libraries take it.
pub fn new_webhook_secret() -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(random_bytes()))
}

/// All that is ever stored of a token.
pub fn hash(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(token))
}

/// What a JT/T 808 terminal is given to log in with. Any gateway can check it, and nobody without the secret can make it.
pub fn device_code(secret: &str, device: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("it takes a key of any length");
    hex::encode(&mac.chain_update(device).finalize().into_bytes()[..8])
}

/// Takes the same time wherever they differ.
pub fn is_same(given: impl AsRef<[u8]>, configured: &str) -> bool {
    given.as_ref().ct_eq(configured.as_bytes()).into()
}
