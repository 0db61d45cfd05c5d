//! Reads a provider's AMQP queue, and acknowledges what Kafka has confirmed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties, Consumer};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use wayfold_journey::VehicleId;
use wayfold_proto::PROTOBUF;
use wayfold_protocols::feed::NAME;
use wayfold_service::config::Feed;
use wayfold_service::metrics::{self, METRICS};

use crate::admission::Sender;
use crate::http::format::JSON;
use crate::{Gateway, feed};

/// While so many are on their way to Kafka, the broker delivers as many more.
const MESSAGES_AT_ONCE: u16 = 1_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);
const REPLY_SUCCESS: u16 = 200;

pub struct Queue {
    sender: Sender,
    broker: AMQPUri,
    name: String,
}

impl Queue {
    pub fn new(provider: &str, Feed { url, queue, any_vehicle }: &Feed) -> Result<Self> {
        let id = VehicleId::new(provider).with_context(|| format!("the provider's id in feeds.{provider}"))?;
        // The library's message would show the password.
        let unusable = |_| anyhow!("feeds.{provider}.url is not a URL like amqps://user:password@host/vhost");
        let sender = Sender { protocol: NAME, provider: Some(id), any_vehicle: *any_vehicle };
        Ok(Self { sender, broker: url.0.parse().map_err(unusable)?, name: queue.clone() })
    }

    pub async fn run(&self, gateway: &Gateway, shutdown: &CancellationToken) {
        let mut logged = None;
        while shutdown.run_until_cancelled(gateway.ready()).await.is_some() {
            if let Err(error) = self.connect_and_read(gateway, shutdown, &mut logged).await {
                METRICS.gateway_disconnections.add(1, &metrics::protocol_and(NAME, "cause", "failed"));
                let fault = format!("{error:#}");
                if logged.replace(fault.clone()).as_ref() != Some(&fault) {
                    tracing::warn!(queue = self.name, %fault, "a feed cannot be read; it will be tried again");
                }
                shutdown.run_until_cancelled(sleep(RETRY)).await;
            }
        }
    }

    async fn connect_and_read(
        &self,
        gateway: &Gateway,
        shutdown: &CancellationToken,
        logged: &mut Option<String>,
    ) -> Result<()> {
        let Some(opened) = shutdown.run_until_cancelled(timeout(CONNECT_TIMEOUT, self.open())).await else {
            return Ok(());
        };
        let (connection, consumer) = opened.context("the broker does not answer")??;
        tracing::info!(queue = self.name, "a feed is being read");
        *logged = None;
        METRICS.gateway_connections.add(1, &metrics::protocol(NAME));
        let outcome = self.read(consumer, gateway, shutdown).await;
        METRICS.gateway_connections.add(-1, &metrics::protocol(NAME));
        // An orderly close lets the last acknowledgement through. The broker takes back all that has none.
        timeout(CLOSE_TIMEOUT, connection.close(REPLY_SUCCESS, "".into())).await.ok();
        outcome
    }

    async fn open(&self) -> Result<(Connection, Consumer)> {
        let properties = ConnectionProperties::default().with_connection_name("wayfold".into());
        let connection = Connection::connect_uri(self.broker.clone(), properties).await?;
        let channel = connection.create_channel().await?;
        channel.basic_qos(2 * MESSAGES_AT_ONCE, BasicQosOptions::default()).await?;
        let (queue, options) = (self.name.as_str().into(), BasicConsumeOptions::default());
        Ok((connection, channel.basic_consume(queue, "".into(), options, FieldTable::default()).await?))
    }

    async fn read(&self, consumer: Consumer, gateway: &Gateway, shutdown: &CancellationToken) -> Result<()> {
        let mut deliveries = consumer.ready_chunks(MESSAGES_AT_ONCE.into());
        while let Some(delivered) = shutdown.run_until_cancelled(deliveries.next()).await {
            let Some(delivered) = delivered else { bail!("the broker has ended the subscription") };
            let delivered = delivered.into_iter().collect::<Result<Vec<_>, _>>()?;
            let messages: Vec<_> = delivered.iter().map(typed).collect();
            // Handing them back instead would count against a queue's limit on deliveries, past which it drops them.
            loop {
                let quota = async { sleep(gateway.providers.wait(&self.sender, &gateway.access)).await };
                if shutdown.run_until_cancelled(async { tokio::join!(gateway.ready(), quota) }).await.is_none() {
                    return Ok(());
                }
                let confirmed = async { feed::take_in(gateway, &self.sender, &messages).await?.1.send().await };
                match confirmed.await {
                    Ok(figures) => break gateway.providers.note(&self.sender, &figures),
                    Err(_) => sleep(RETRY).await,
                }
            }
            gateway.providers.charge(&self.sender, messages.len());
            delivered[delivered.len() - 1].ack(BasicAckOptions { multiple: true }).await?;
        }
        Ok(())
    }
}

/// Few publishers set a content type, and no `BaseMessage` in protobuf begins with a brace.
fn typed(delivery: &Delivery) -> (&'static str, &[u8]) {
    (if delivery.data.trim_ascii_start().starts_with(b"{") { JSON } else { PROTOBUF }, &delivery.data)
}
