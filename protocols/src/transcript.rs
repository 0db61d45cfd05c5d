//! A station that lets every device in, and only writes down what it is told.

use crate::{Fix, Proof, Station, Unread};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transcript {
    pub now: i64,
    pub device: Option<String>,
    pub fixes: Vec<Fix>,
    /// Each with its bytes.
    pub rejected: Vec<(String, Vec<u8>)>,
    pub unread: Vec<Unread>,
    pub answers: Vec<u8>,
}

impl Station for Transcript {
    fn now(&self) -> i64 {
        self.now
    }

    fn log_in(&mut self, device: &str, _: Proof<'_>) -> bool {
        self.device = Some(device.into());
        true
    }

    fn code(&self) -> String {
        "CODE".into()
    }

    fn stranger(&mut self, device: &str) {
        self.device = Some(device.into());
    }

    fn record(&mut self, fix: Result<Fix, String>, bytes: &[u8]) {
        match fix {
            Ok(fix) => self.fixes.push(fix),
            Err(reason) => self.rejected.push((reason, bytes.into())),
        }
    }

    fn unread(&mut self, why: Unread, _: &[u8]) {
        self.unread.push(why);
    }

    fn answer(&mut self, bytes: &[u8]) {
        self.answers.extend_from_slice(bytes);
    }
}
