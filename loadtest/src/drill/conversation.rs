//! Follows what a processor sends to PostgreSQL, far enough to tell where in a commit it is. No I/O.
//!
//! The client waits for each answer, so on loopback a read begins with a message.

use memchr::memmem;

const QUERY: u8 = b'Q';
const BIND: u8 = b'B';
/// A message's tag and length.
const HEADER: usize = 5;
/// Of all the store's transactions, only those that write begin by setting this.
const BEGINS_A_WRITE: &[u8] = b"idle_in_transaction_session_timeout";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// A statement after the first, which is the fence: the transaction holds its partitions' locks.
    PastFence,
    /// Of a transaction that has written more than the fence.
    Commit,
}

#[derive(Default)]
pub struct Conversation {
    /// Within a transaction that writes.
    statements: Option<usize>,
}

impl Conversation {
    pub fn hear(&mut self, bytes: &[u8]) -> Option<Point> {
        match (bytes.first(), self.statements) {
            (Some(&QUERY), statements) => {
                self.statements = memmem::find(bytes, BEGINS_A_WRITE).map(|_| 0);
                (statements > Some(1) && bytes.get(HEADER..) == Some(b"commit\0")).then_some(Point::Commit)
            }
            (Some(&BIND), Some(before)) => {
                self.statements = Some(before + 1);
                (before > 0).then_some(Point::PastFence)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(messages: &[&str]) -> Vec<Option<Point>> {
        let mut conversation = Conversation::default();
        messages.iter().map(|message| conversation.hear(message.as_bytes())).collect()
    }

    #[test]
    fn only_a_write_past_its_fence_has_points() {
        let (begin, commit) = ("Q....begin; set local idle_in_transaction_session_timeout = '30s'\0", "Q....commit\0");
        let expected = [None, None, None, Some(Point::PastFence), Some(Point::Commit), None];
        assert_eq!(points(&[begin, "B", "P", "B", commit, "B"]), expected);
        assert_eq!(points(&[begin, "B", commit]), [None; 3]);
        assert_eq!(points(&["Q....begin read only\0", "B", "B", commit]), [None; 4]);
    }
}
