//! Bytes into text, whole or a block at a time.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr_iter, memrchr2};

use crate::{FileError, table};

const BLOCK_BYTES: usize = 2 << 20;

/// UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(file: impl Read) -> Result<String, FileError> {
    Window::new(file).into_rest()
}

/// The part of a file that has been read and not yet passed.
pub(crate) struct Window<'a> {
    file: Box<dyn Read + 'a>,
    bytes: Vec<u8>,
    pub ended: bool,
    pub passed: LineEnds,
}

impl<'a> Window<'a> {
    pub fn new(file: impl Read + 'a) -> Self {
        let file = Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file));
        Self { file, bytes: Vec::new(), ended: false, passed: LineEnds::default() }
    }

    /// With all the lines among which a table's header may be.
    pub fn showing_header(file: impl Read + 'a) -> Result<Self, FileError> {
        let mut window = Self::new(file);
        while !window.ended && !table::shows_header(window.text()?) {
            window.grow()?;
        }
        let marks = window.text().map(|text| text.len() - text.trim_start_matches('\u{feff}').len())?;
        window.pass(marks);
        Ok(window)
    }

    /// At least doubles, so that a row of any length is scanned only a few times.
    pub fn grow(&mut self) -> Result<(), FileError> {
        let wanted = BLOCK_BYTES.max(self.bytes.len());
        let read = self.file.by_ref().take(wanted as u64).read_to_end(&mut self.bytes).map_err(FileError::Io)?;
        self.ended = read < wanted;
        Ok(())
    }

    /// Whole lines only.
    pub fn text(&self) -> Result<&str, FileError> {
        let lines = || memrchr2(b'\n', b'\r', &self.bytes).map_or(0, |end| end + 1);
        str::from_utf8(if self.ended { &self.bytes } else { &self.bytes[..lines()] }).map_err(|_| FileError::NotText)
    }

    pub fn pass(&mut self, bytes: usize) {
        self.passed = self.passed.and(&self.bytes[..bytes]);
        self.bytes.drain(..bytes);
    }

    pub fn into_rest(mut self) -> Result<String, FileError> {
        if !self.ended {
            self.file.read_to_end(&mut self.bytes).map_err(FileError::Io)?;
        }
        String::from_utf8(self.bytes).map_err(|_| FileError::NotText)
    }
}

/// Lines end in either byte or in both, so the commoner one counts them.
#[derive(Clone, Copy, Default)]
pub(crate) struct LineEnds {
    feeds: usize,
    returns: usize,
}

impl LineEnds {
    fn and(self, bytes: &[u8]) -> Self {
        let count = |end| memchr_iter(end, bytes).count();
        Self { feeds: self.feeds + count(b'\n'), returns: self.returns + count(b'\r') }
    }
}

/// Its place becomes a line number only when it is reported.
pub(crate) struct Fault {
    pub offset: usize,
    pub cause: String,
}

impl Fault {
    pub fn located(self, passed: LineEnds, text: &str) -> FileError {
        let ends = passed.and(&text.as_bytes()[..self.offset]);
        FileError::Line { line: 1 + ends.feeds.max(ends.returns), cause: self.cause }
    }
}
