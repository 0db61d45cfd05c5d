//! Finds a codec's frames in a stream that comes in any pieces, with anything between them.

use crate::{Codec, Cut, Protocol, Station};

/// Both count from the last good frame. The second bounds the bytes that are looked at more than once.
const MAX_RUBBISH_BYTES: usize = 64 * 1024;
const MAX_REREAD_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub frames: u64,
    pub damaged: u64,
    pub rubbish_bytes: u64,
}

pub struct Frames {
    codec: Box<dyn Codec>,
    /// The beginning of a frame. An idle connection holds no memory here.
    pending: Vec<u8>,
    rubbish_bytes: usize,
    reread_bytes: usize,
}

impl Frames {
    pub fn new(protocol: &Protocol) -> Self {
        Self { codec: (protocol.codec)(), pending: Vec::new(), rubbish_bytes: 0, reread_bytes: 0 }
    }

    pub fn take(&mut self, bytes: &[u8], station: &mut dyn Station) -> Counts {
        let (mut joined, mut counts) = (std::mem::take(&mut self.pending), Counts::default());
        if !joined.is_empty() {
            joined.extend_from_slice(bytes);
        }
        let mut rest = if joined.is_empty() { bytes } else { &joined };
        while !rest.is_empty() && !self.is_hopeless() {
            let skipped = match self.codec.cut(rest) {
                Cut::Frame(length) => {
                    self.codec.read(&rest[..length], station);
                    (rest, self.rubbish_bytes, self.reread_bytes) = (&rest[length..], 0, 0);
                    counts.frames += 1;
                    continue;
                }
                // Its length may be what is wrong, and good frames may lie within it.
                Cut::Damaged(length) => {
                    counts.damaged += 1;
                    self.reread_bytes += length;
                    1
                }
                Cut::Rubbish => 1,
                Cut::Partial => match self.frame_behind(rest) {
                    Some(start) => start,
                    None => {
                        self.pending = rest.to_vec();
                        break;
                    }
                },
            };
            rest = &rest[skipped..];
            self.rubbish_bytes += skipped;
            counts.rubbish_bytes += skipped as u64;
        }
        counts
    }

    /// Rubbish can look like the head of a long frame. The device would then wait for an answer, and we for the rest.
    fn frame_behind(&mut self, bytes: &[u8]) -> Option<usize> {
        self.reread_bytes += bytes.len();
        for start in 1..bytes.len() {
            match self.codec.cut(&bytes[start..]) {
                Cut::Frame(_) => return Some(start),
                Cut::Damaged(length) if !self.is_hopeless() => self.reread_bytes += length,
                Cut::Damaged(_) => break,
                Cut::Partial | Cut::Rubbish => {}
            }
        }
        None
    }

    /// Whether the other side does not speak this protocol. Nothing more is then read.
    pub fn is_hopeless(&self) -> bool {
        self.rubbish_bytes > MAX_RUBBISH_BYTES || self.reread_bytes > MAX_REREAD_BYTES
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    pub fn finish(&mut self, station: &mut dyn Station) {
        self.codec.finish(station);
    }
}
