//! JT/T 808, in its editions of 2011, 2013 and 2019.

mod body;
mod frame;
mod parts;

use self::frame::{Message, Terminal};
use self::parts::Parts;
use crate::{Codec, Cut, Proof, Protocol, Station, Unread};

pub(crate) const PROTOCOL: Protocol = Protocol {
    name: "jt808",
    usual_port: 5015,
    is_udp: false,
    usual_offset_s: 8 * 3600,
    resends: true,
    gives_codes: true,
    codec: || Box::<Jt808>::default(),
};

const HEARTBEAT: u16 = 0x0002;
const UNREGISTER: u16 = 0x0003;
const REGISTER: u16 = 0x0100;
const AUTHENTICATE: u16 = 0x0102;
const LOGINS: [u16; 2] = [REGISTER, AUTHENTICATE];
const LOCATION: u16 = 0x0200;
const DRIVER: u16 = 0x0702;
const BATCH: u16 = 0x0704;
/// A terminal's own answers: the general one, and those on its parameters, properties, location and controls.
const ANSWERS: [u16; 5] = [0x0001, 0x0104, 0x0107, 0x0201, 0x0500];
const GENERAL_ANSWER: u16 = 0x8001;
const REGISTER_ANSWER: u16 = 0x8100;

const DONE: u8 = 0;
const FAILED: u8 = 1;
const UNSUPPORTED: u8 = 3;
const NO_SUCH_TERMINAL: u8 = 4;

#[derive(Default)]
struct Jt808 {
    logged_in: Option<Terminal>,
    /// Of our next answer.
    serial: u16,
    parts: Option<Box<Parts>>,
}

impl Codec for Jt808 {
    fn cut(&self, bytes: &[u8]) -> Cut {
        frame::cut(bytes)
    }

    fn read(&mut self, frame: &[u8], station: &mut dyn Station) {
        let unescaped = frame::unescape(frame);
        let Some(message) = Message::read(&unescaped) else { return };
        if self.logged_in != Some(message.terminal) && !LOGINS.contains(&message.id) {
            station.stranger(&message.terminal.number());
        }
        let result = match message.id {
            REGISTER => return self.register(&message, station),
            AUTHENTICATE if self.log_in(&message, Proof::Code(body::code(&message)), station) => DONE,
            AUTHENTICATE => FAILED,
            HEARTBEAT | UNREGISTER => {
                self.parts.take_if(|parts| parts.is_whole());
                DONE
            }
            LOCATION | DRIVER | BATCH => {
                self.read_records(&message, frame, station);
                DONE
            }
            id => {
                station.unread(Unread::UnknownType(id), frame);
                if ANSWERS.contains(&id) {
                    return;
                }
                UNSUPPORTED
            }
        };
        self.answer(&message, GENERAL_ANSWER, &[&message.id.to_be_bytes(), &[result]], station);
    }

    fn finish(&mut self, station: &mut dyn Station) {
        self.parts.take().into_iter().for_each(|parts| parts.abandon(station));
    }
}

impl Jt808 {
    fn log_in(&mut self, message: &Message<'_>, proof: Proof<'_>, station: &mut dyn Station) -> bool {
        if self.logged_in != Some(message.terminal) {
            self.finish(station);
        }
        self.logged_in = station.log_in(&message.terminal.number(), proof).then_some(message.terminal);
        self.logged_in.is_some()
    }

    fn register(&mut self, message: &Message<'_>, station: &mut dyn Station) {
        match self.log_in(message, Proof::Terminal(&body::terminal_id(message)), station) {
            true => self.answer(message, REGISTER_ANSWER, &[&[DONE], station.code().as_bytes()], station),
            false => self.answer(message, REGISTER_ANSWER, &[&[NO_SUCH_TERMINAL], &[]], station),
        }
    }

    fn read_records(&mut self, message: &Message<'_>, frame: &[u8], station: &mut dyn Station) {
        match message.part {
            _ if message.is_encrypted => station.record(Err("the message is encrypted".into()), frame),
            None => drop(body::read(message.id, message.body, 0, true, station)),
            Some(part) => {
                if let Some(other) = self.parts.take_if(|parts| !parts.may_hold(message, part)) {
                    other.abandon(station);
                }
                match self.parts.take().or_else(|| Parts::expecting(message.id, part).map(Box::new)) {
                    Some(parts) => self.parts.insert(parts).add(message, part, frame, station),
                    None => station.record(Err(parts::MISNUMBERED.into()), frame),
                }
            }
        }
    }

    /// Every answer begins with the serial number of what it answers.
    fn answer(&mut self, to: &Message<'_>, id: u16, [first, second]: &[&[u8]; 2], station: &mut dyn Station) {
        let frame = frame::write(id, to.terminal, self.serial, &[&to.serial.to_be_bytes(), *first, *second]);
        if LOGINS.contains(&to.id) && self.logged_in.is_none() {
            station.refusal(&frame)
        } else {
            station.answer(&frame)
        }
        self.serial = self.serial.wrapping_add(1);
    }
}
