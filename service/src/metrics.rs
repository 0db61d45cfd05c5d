//! Every metric. Record per request or per batch, and never label by vehicle.

use std::sync::LazyLock;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, UpDownCounter};

pub struct Metrics {
    pub gateway_requests: Counter<u64>,
    pub gateway_events: Counter<u64>,
    pub gateway_duration: Histogram<f64>,
    pub gateway_frames: Counter<u64>,
    pub gateway_connections: UpDownCounter<i64>,
    pub gateway_disconnections: Counter<u64>,
    pub processor_records: Counter<u64>,
    pub processor_state_rows: Counter<u64>,
    pub processor_commit_duration: Histogram<f64>,
    pub processor_delay: Histogram<f64>,
    pub processor_failures: Counter<u64>,
    pub processor_paused_partitions: UpDownCounter<i64>,
    pub processor_partitions: UpDownCounter<i64>,
    pub processor_refolds: Counter<u64>,
    pub processor_claim_duration: Histogram<f64>,
    pub database_statements: Counter<u64>,
    pub worker_drivers: Counter<u64>,
    pub worker_deliveries: Counter<u64>,
    pub api_requests: Counter<u64>,
    pub api_duration: Histogram<f64>,
}

/// Binds to the provider that is installed at its first use, so telemetry must start before any role.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let meter = opentelemetry::global::meter("wayfold");
    let counter = |name: &'static str, about: &'static str| meter.u64_counter(name).with_description(about).build();
    let seconds = |name: &'static str, about: &'static str| {
        let bounds = vec![0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 600.0];
        meter.f64_histogram(name).with_description(about).with_unit("s").with_boundaries(bounds).build()
    };
    let gauge =
        |name: &'static str, about: &'static str| meter.i64_up_down_counter(name).with_description(about).build();
    Metrics {
        gateway_requests: counter("wayfold.gateway.requests", "Ingest requests, by status"),
        gateway_events: counter("wayfold.gateway.events", "Events that Kafka confirmed, by outcome"),
        gateway_duration: seconds("wayfold.gateway.duration", "Time to answer an ingest request"),
        gateway_frames: counter(
            "wayfold.gateway.frames",
            "Frames and messages of devices and feeds, by protocol and outcome",
        ),
        gateway_connections: gauge("wayfold.gateway.connections", "Open connections of devices and feeds, by protocol"),
        gateway_disconnections: counter(
            "wayfold.gateway.disconnections",
            "Connections that ended or were refused, by protocol and cause",
        ),
        processor_records: counter("wayfold.processor.records", "Committed records, by outcome"),
        processor_state_rows: counter("wayfold.processor.state_rows", "Rows of vehicle_state written"),
        processor_commit_duration: seconds("wayfold.processor.commit_duration", "Time to fold and commit a batch"),
        processor_delay: seconds("wayfold.processor.delay", "From a batch's first record reaching Kafka to its commit"),
        processor_failures: counter("wayfold.processor.failures", "Times that a partition had to be claimed again"),
        processor_paused_partitions: gauge(
            "wayfold.processor.paused_partitions",
            "Partitions that a fault has stopped",
        ),
        processor_partitions: gauge("wayfold.processor.partitions", "Partitions assigned to this processor"),
        processor_refolds: counter("wayfold.processor.refolds", "Steps of one vehicle's refold, by outcome"),
        processor_claim_duration: seconds("wayfold.processor.claim_duration", "Time to claim and load a partition"),
        database_statements: counter("wayfold.database.statements", "Statements sent, but for a transaction's frame"),
        worker_drivers: counter("wayfold.worker.drivers", "Times that a driver's hours were judged"),
        worker_deliveries: counter("wayfold.worker.deliveries", "Attempts to deliver a notice, by outcome"),
        api_requests: counter("wayfold.api.requests", "API requests, by status"),
        api_duration: seconds("wayfold.api.duration", "Time to answer an API request"),
    }
});

pub fn outcome(name: &'static str) -> [KeyValue; 1] {
    [KeyValue::new("outcome", name)]
}

pub fn protocol(name: &'static str) -> [KeyValue; 1] {
    [KeyValue::new("protocol", name)]
}

pub fn protocol_and(name: &'static str, label: &'static str, value: &'static str) -> [KeyValue; 2] {
    [KeyValue::new("protocol", name), KeyValue::new(label, value)]
}

pub fn status(code: axum::http::StatusCode) -> [KeyValue; 1] {
    [KeyValue::new("status", i64::from(code.as_u16()))]
}
