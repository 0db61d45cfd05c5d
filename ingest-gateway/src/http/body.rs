//! Reads a request's body within limits on its size, its unpacked size, its time and the memory of all requests.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use flate2::read::MultiGzDecoder;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use wayfold_service::config::Gateway as Limits;
use wayfold_service::http::Problem;

const READ_TIMEOUT: Duration = Duration::from_secs(60);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
const UNPACK_STEP_BYTES: u64 = 64 * 1024;

/// Bytes that count against the gateway's memory until they are dropped.
pub struct Held<'a> {
    pub bytes: Vec<u8>,
    memory: &'a Semaphore,
    permits: SemaphorePermit<'a>,
}

impl<'a> Held<'a> {
    fn new(memory: &'a Semaphore) -> Self {
        Self { bytes: Vec::new(), memory, permits: memory.try_acquire_many(0).expect("it is never closed") }
    }

    /// Accounts for the bytes that were just added.
    fn grew(&mut self, limit: usize, what: &str) -> Result<(), Problem> {
        within(self.bytes.len(), limit, what)?;
        let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "the gateway is full; send the whole request again");
        let added = self.bytes.len() - self.permits.num_permits();
        self.permits.merge(self.memory.try_acquire_many(added as u32).map_err(busy)?);
        Ok(())
    }

    fn unpack(self, limit: usize) -> Result<Self, Problem> {
        let mut decoder = MultiGzDecoder::new(self.bytes.as_slice());
        let mut unpacked = Self::new(self.memory);
        let damaged = |error| Problem::bad_request(format!("the body is not whole gzip: {error}"));
        while decoder.by_ref().take(UNPACK_STEP_BYTES).read_to_end(&mut unpacked.bytes).map_err(damaged)? > 0 {
            unpacked.grew(limit, "the unpacked body")?;
        }
        Ok(unpacked)
    }
}

fn within(bytes: usize, limit: usize, what: &str) -> Result<(), Problem> {
    match bytes <= limit {
        true => Ok(()),
        false => Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} is over {limit} bytes; split it"))),
    }
}

pub struct Upload {
    chunks: BodyDataStream,
    /// False while the client waits for our word before it sends the body.
    flowing: bool,
}

impl Upload {
    pub fn new(headers: &HeaderMap, body: Body) -> Self {
        Self { chunks: body.into_data_stream(), flowing: !headers.contains_key(header::EXPECT) }
    }

    pub async fn read<'a>(
        &mut self,
        headers: &HeaderMap,
        limits: &Limits,
        memory: &'a Semaphore,
    ) -> Result<Held<'a>, Problem> {
        let encoding = headers.get(header::CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
        let gzipped = match encoding.as_deref() {
            None | Some(b"identity") => false,
            Some(b"gzip" | b"x-gzip") => true,
            Some(_) => {
                return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Encoding can only be gzip"));
            }
        };
        within(HttpBody::size_hint(&self.chunks).lower() as usize, limits.max_body_bytes, "the body")?;
        self.flowing = true;
        let mut body = Held::new(memory);
        let read = async {
            while let Some(chunk) = self.chunks.next().await {
                let chunk = chunk.map_err(|error| Problem::bad_request(format!("the body was cut short: {error}")))?;
                body.bytes.extend_from_slice(&chunk);
                body.grew(limits.max_body_bytes, "the body")?;
            }
            Ok(())
        };
        let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {READ_TIMEOUT:?}"));
        timeout(READ_TIMEOUT, read).await.map_err(too_slow)??;
        if gzipped {
            tokio::task::block_in_place(|| body.unpack(limits.max_unpacked_bytes))
        } else if body.bytes.starts_with(&[0x1f, 0x8b]) {
            Err(Problem::bad_request("the body is gzip, but the header Content-Encoding: gzip is missing"))
        } else {
            Ok(body)
        }
    }

    /// A client that is still sending would see a reset connection instead of our refusal.
    pub async fn discard_rest(mut self) {
        if self.flowing {
            timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = self.chunks.next().await {} }).await.ok();
        }
    }
}
