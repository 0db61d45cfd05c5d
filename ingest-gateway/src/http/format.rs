//! Splits a body into its events or messages, so that a bad one does not fail the others. No I/O.

use axum::http::{HeaderMap, StatusCode, header};
use wayfold_input::{split_json, split_ndjson};
use wayfold_proto::{PROTOBUF, split_batch, split_delimited};
use wayfold_service::http::Problem;

pub const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Ndjson,
    EventBatch,
    OneMessage,
    DelimitedMessages,
}

impl Format {
    /// `protobuf` is what the route takes that type for.
    pub fn of(headers: &HeaderMap, protobuf: Self) -> Result<Self, Problem> {
        let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or("");
        let content_type = content_type.to_ascii_lowercase();
        let mut parts = content_type.split(';').map(str::trim);
        match parts.next().unwrap_or("") {
            JSON => Ok(Self::Json),
            "application/x-ndjson" | "application/ndjson" | "application/jsonl" => Ok(Self::Ndjson),
            PROTOBUF | "application/protobuf" => {
                let is_delimited = protobuf == Self::OneMessage && parts.any(|parameter| parameter == "delimited=true");
                Ok(if is_delimited { Self::DelimitedMessages } else { protobuf })
            }
            _ => Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("Content-Type must be {JSON}, application/x-ndjson or {PROTOBUF}"),
            )),
        }
    }

    /// Of each of its parts.
    pub fn content_type(self) -> &'static str {
        if matches!(self, Self::Json | Self::Ndjson) { JSON } else { PROTOBUF }
    }

    pub fn split<'a>(self, body: &'a [u8], max_events: usize) -> Result<Vec<&'a [u8]>, Problem> {
        let mut events = Vec::new();
        let mut take = |event: &'a [u8]| {
            events.push(event);
            events.len() <= max_events
        };
        let mut fault = None;
        let take_whole = |part: Result<_, &str>| part.map_err(|cause| fault = Some(cause.into())).is_ok_and(&mut take);
        match self {
            Self::Json => fault = split_json(body, take).err().map(json_fault),
            Self::Ndjson => drop(split_ndjson(body).all(take)),
            Self::EventBatch => drop(split_batch(body).all(take_whole)),
            Self::OneMessage => drop(take(body)),
            Self::DelimitedMessages => drop(split_delimited(body).all(take_whole)),
        }
        if events.len() > max_events {
            let message = format!("the request has over {max_events} events; split it");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        fault.map_or(Ok(events), |fault| Err(Problem::bad_request(fault)))
    }
}

fn json_fault(error: impl ToString) -> String {
    let error = error.to_string();
    let hint = if error.starts_with("trailing characters") { "; for NDJSON, send application/x-ndjson" } else { "" };
    format!("the body is not JSON: {error}{hint}")
}
