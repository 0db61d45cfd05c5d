//! A device on a real socket. Like a real one, it logs in, waits for each acknowledgement, and without one connects
//! anew and sends again. A GT06 has none for its locations, and never sends one twice.

use std::io::{Error, ErrorKind, Result};
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use prost::Message;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{Instant, sleep, timeout};
use wayfold_journey::Event;

use crate::wire::{Frame, Wire, feed, gt06, jt808, next, osmand, teltonika};

const ACK_TIMEOUT: Duration = Duration::from_secs(10);
const DATAGRAM_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(120);
/// Beginnings of long frames in each protocol, a keep-alive, and a modem's chatter.
const RUBBISH: [&[u8]; 6] =
    [b"\0\0\0\0\0\0\x04\0\x08", b"\x78\x78\xf0\x22", b"\x79\x79\x03", b"\x7e\x02\0", b"\xff", b"AT+CSQ\r\n"];

/// Where a gateway listens for a protocol. The client and the token serve those over HTTP.
#[derive(Clone)]
pub struct Route {
    pub address: SocketAddr,
    pub client: reqwest::Client,
    pub token: String,
}

pub struct Tracker {
    wire: Wire,
    /// For a provider's feed, the vehicle's.
    id: String,
    route: Route,
    stream: Option<BufReader<TcpStream>>,
    socket: Option<UdpSocket>,
    serial: u16,
    code: Option<Vec<u8>>,
    roughness: Option<Rng>,
    /// How often it had to send something again.
    pub retries: u64,
}

fn refused(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::ConnectionRefused, what.into())
}

impl Tracker {
    pub fn new(wire: Wire, id: String, route: Route) -> Self {
        Self { wire, id, route, stream: None, socket: None, serial: 0, code: None, roughness: None, retries: 0 }
    }

    /// It then cuts its frames at any byte, sends several at once or twice, and puts rubbish and damaged ones between.
    pub fn rough(self, seed: u64) -> Self {
        Self { roughness: Some(Rng::with_seed(seed)), ..self }
    }

    /// Returns once they are acknowledged. They have been [carried](Wire::carried).
    pub async fn send(&mut self, events: &[Event]) -> Result<()> {
        match self.wire {
            Wire::OsmandQuery | Wire::OsmandForm | Wire::OsmandJson => {
                for event in events.chunks(1) {
                    self.persist(Step::Post(event)).await?;
                }
                Ok(())
            }
            Wire::FeedProtobuf | Wire::FeedJson => self.persist(Step::Post(events)).await,
            wire => {
                let frames = wire.frames(&self.id, &mut self.serial, events);
                self.persist(Step::Frames(&frames)).await
            }
        }
    }

    /// Logs in if it has to. For a GT06, the answer to a heartbeat then shows that all before it was taken.
    pub async fn settle(&mut self) -> Result<()> {
        match self.wire {
            Wire::Gt06 => {
                let heartbeat = gt06::heartbeat(true, next(&mut self.serial));
                self.persist(Step::Frames(&[heartbeat])).await
            }
            Wire::Teltonika(_) | Wire::Jt808 { .. } => self.persist(Step::Frames(&[])).await,
            _ => Ok(()),
        }
    }

    async fn persist(&mut self, step: Step<'_>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let attempt = async {
                match step {
                    Step::Post(events) => self.post(events).await,
                    Step::Frames(frames) if self.wire == Wire::TeltonikaUdp => self.exchange_datagrams(frames).await,
                    Step::Frames(frames) => self.exchange(frames).await,
                }
            };
            match timeout(ACK_TIMEOUT, attempt).await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
                Err(error) if Instant::now() > deadline => {
                    return Err(Error::other(format!("{} gave up: {error}", self.id)));
                }
                Err(_) => self.retries += 1,
                done => return done,
            }
            sleep(RETRY).await;
        }
    }

    fn chances(&mut self, one_in: u8) -> bool {
        self.roughness.as_mut().is_some_and(|rng| rng.u8(..one_in) == 0)
    }

    async fn post(&mut self, events: &[Event]) -> Result<()> {
        const FORM: &str = "application/x-www-form-urlencoded";
        let (path, content_type, body) = match self.wire {
            Wire::OsmandQuery => (format!("?{}", osmand::form(&self.id, &events[0])), FORM, Vec::new()),
            Wire::OsmandForm => (String::new(), FORM, osmand::form(&self.id, &events[0]).into()),
            Wire::OsmandJson => (String::new(), "application/json", osmand::json(&self.id, &events[0]).into()),
            Wire::FeedJson => {
                let messages: serde_json::Value = events.iter().map(|event| feed::json(&self.id, event)).collect();
                ("v1/feed".into(), "application/json", messages.to_string().into())
            }
            _ => {
                let message = |event| feed::protobuf(&self.id, event).encode_length_delimited_to_vec();
                ("v1/feed".into(), "application/x-protobuf; delimited=true", events.iter().flat_map(message).collect())
            }
        };
        for _ in 0..=u8::from(self.chances(10)) {
            let Route { address, client, token } = &self.route;
            let request = client.post(format!("http://{address}/{path}")).bearer_auth(token);
            let answer = request.header("content-type", content_type).body(body.clone()).send().await;
            answer
                .and_then(|answer| answer.error_for_status())
                .map_err(Error::other)?
                .bytes()
                .await
                .map_err(Error::other)?;
        }
        Ok(())
    }

    async fn exchange_datagrams(&mut self, frames: &[Frame]) -> Result<()> {
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => {
                let socket = UdpSocket::bind((self.route.address.ip(), 0)).await?;
                socket.connect(self.route.address).await?;
                socket
            }
        };
        for Frame { bytes, ack } in frames {
            if self.chances(5) {
                socket.send(&bytes[..bytes.len() / 2]).await?;
                socket.send(bytes).await?;
            }
            socket.send(bytes).await?;
            let mut answer = [0; 7];
            while answer != **ack {
                timeout(DATAGRAM_TIMEOUT, socket.recv(&mut answer)).await??;
            }
        }
        self.socket = Some(socket);
        Ok(())
    }

    /// The connection is kept only if all went well.
    async fn exchange(&mut self, frames: &[Frame]) -> Result<()> {
        let mut stream = match self.stream.take().filter(|stream| !is_closed(stream)) {
            Some(stream) => stream,
            None => self.connect().await?,
        };
        let is_joined = self.wire == Wire::Gt06 || self.chances(2);
        for together in frames.chunks(if is_joined { usize::MAX } else { 1 }) {
            let sent: Vec<_> = together.iter().cycle().take(together.len() << u8::from(self.chances(10))).collect();
            self.write(&mut stream, &sent).await?;
            for Frame { ack, .. } in sent.into_iter().filter(|frame| !frame.ack.is_empty()) {
                if self.answer(&mut stream, ack.len()).await? != *ack {
                    return Err(refused("the acknowledgement is wrong"));
                }
            }
        }
        self.stream = Some(stream);
        Ok(())
    }

    async fn write(&mut self, stream: &mut BufReader<TcpStream>, frames: &[&Frame]) -> Result<()> {
        let mut bytes = Vec::new();
        for frame in frames {
            if let Some(rng) = &mut self.roughness {
                match rng.usize(..4 * RUBBISH.len()) {
                    choice if choice < RUBBISH.len() => bytes.extend(RUBBISH[choice]),
                    // A login has no checksum to show the damage.
                    choice if choice == RUBBISH.len() && frame.bytes.len() > 32 => {
                        bytes.extend(frame.bytes.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 20) << 7));
                    }
                    _ => {}
                }
            }
            bytes.extend(&frame.bytes);
        }
        let mut rest = &bytes[..];
        while let Some(rng) = &mut self.roughness
            && rest.len() > 1
            && rng.bool()
        {
            stream.write_all(rest.split_off(..rng.usize(1..rest.len())).unwrap_or_default()).await?;
            sleep(Duration::from_millis(1)).await;
        }
        stream.write_all(rest).await
    }

    async fn answer(&self, stream: &mut BufReader<TcpStream>, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; if let Wire::Jt808 { .. } = self.wire { 1 } else { length }];
        stream.read_exact(&mut bytes).await?;
        if let Wire::Jt808 { .. } = self.wire {
            stream.read_until(0x7e, &mut bytes).await?;
            return Ok(jt808::body_of(bytes.get(1..bytes.len() - 1).unwrap_or_default()));
        }
        Ok(bytes)
    }

    async fn connect(&mut self) -> Result<BufReader<TcpStream>> {
        let mut stream = BufReader::with_capacity(64, TcpStream::connect(self.route.address).await?);
        stream.get_ref().set_nodelay(true)?;
        if matches!(self.wire, Wire::Jt808 { .. }) && self.code.is_none() {
            let register = jt808::register(&self.id, &mut self.serial);
            self.write(&mut stream, &[&register]).await?;
            let [_, _, 0, code @ ..] = &self.answer(&mut stream, 0).await?[..] else {
                return Err(refused("not registered"));
            };
            self.code = Some(code.into());
        }
        let login = match (&self.code, self.wire) {
            (Some(code), _) => jt808::authenticate(&self.id, &mut self.serial, code),
            (_, Wire::Gt06) => gt06::login(&self.id, next(&mut self.serial)),
            _ => teltonika::login(&self.id),
        };
        self.write(&mut stream, &[&login]).await?;
        if self.answer(&mut stream, login.ack.len()).await? != login.ack {
            self.code = None;
            return Err(refused("the login was refused"));
        }
        Ok(stream)
    }
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Post(&'a [Event]),
    Frames(&'a [Frame]),
}

/// A device's modem tells it when the other side has hung up.
fn is_closed(stream: &BufReader<TcpStream>) -> bool {
    !stream.get_ref().try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
