//! Every route, and who may call it.

use std::sync::Arc;

use axum::routing::{delete, get, post, put};
use axum::{Router, middleware};
use wayfold_service::access::Role::{self, Administrator, Inspector, Operator};

use crate::{Api, caller, driver, evidence, gateways, receivers, records, registry, tokens, vehicle, violations};

const ADMINISTRATORS: &[Role] = &[Administrator];
const OFFICIALS: &[Role] = &[Administrator, Inspector];
/// The handlers cut an operator's answers to what is its own.
const READERS: &[Role] = &[Administrator, Inspector, Operator];

pub fn all(api: &Arc<Api>) -> Router {
    let routes = [
        ("/v1/vehicles/{id}/timeline", get(vehicle::timeline), READERS),
        ("/v1/vehicles/{id}/state", get(vehicle::state), READERS),
        ("/v1/drivers/{id}/timeline", get(driver::timeline), READERS),
        ("/v1/violations", get(violations::list), READERS),
        ("/v1/violations/{id}", get(violations::show), READERS),
        ("/v1/violations/{id}/evidence", get(evidence::show), READERS),
        ("/v1/violations/{id}/excuse", post(violations::excuse), OFFICIALS),
        ("/v1/warnings", get(records::warnings), READERS),
        ("/v1/rules", get(records::rules), READERS),
        ("/v1/zones", get(records::zones), READERS),
        ("/v1/audit", get(records::audit), OFFICIALS),
        ("/v1/registry/{kind}", get(registry::list), READERS),
        ("/v1/registry/{kind}", post(registry::import), ADMINISTRATORS),
        ("/v1/registry/{kind}/{id}", get(registry::show), READERS),
        ("/v1/registry/{kind}/{id}", put(registry::replace), ADMINISTRATORS),
        ("/v1/registry/{kind}/{id}", delete(registry::remove), ADMINISTRATORS),
        ("/v1/providers", get(gateways::providers), OFFICIALS),
        ("/v1/unregistered-devices", get(gateways::unregistered_devices), ADMINISTRATORS),
        ("/v1/proposals", get(gateways::proposals), ADMINISTRATORS),
        ("/v1/proposals/{id}/accept", post(gateways::accept), ADMINISTRATORS),
        ("/v1/proposals/{id}/decline", post(gateways::decline), ADMINISTRATORS),
        ("/v1/tokens", get(tokens::list), ADMINISTRATORS),
        ("/v1/tokens", post(tokens::create), ADMINISTRATORS),
        ("/v1/tokens/{id}", delete(tokens::revoke), ADMINISTRATORS),
        ("/v1/receivers", get(receivers::list), ADMINISTRATORS),
        ("/v1/receivers/{name}", put(receivers::set), ADMINISTRATORS),
        ("/v1/receivers/{name}", delete(receivers::remove), ADMINISTRATORS),
        ("/v1/receivers/{name}/dead-letters", get(receivers::dead_letters), ADMINISTRATORS),
        ("/v1/receivers/{name}/retry", post(receivers::retry), ADMINISTRATORS),
    ];
    let router = routes.into_iter().fold(Router::new(), |router, (path, handler, roles)| {
        router.route(path, handler.route_layer(middleware::from_fn_with_state((api.clone(), roles), caller::guard)))
    });
    router.with_state(api.clone())
}
