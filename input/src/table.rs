//! CSV, as programs and spreadsheets write it.

use std::io::Read;
use std::ops::Range;

use csv::{ReaderBuilder, StringRecord};
use memchr::{memchr, memchr2, memchr3_iter};
use rayon::prelude::*;

use crate::file::{FileError, Notes};
use crate::text::{Fault, LineEnds, Window};
use crate::values::trim;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Exports put a title and a period above the header.
const MAX_TITLE_LINES: usize = 20;
/// What one core reads at a time.
const PART_BYTES: usize = 128 << 10;

/// The columns of one kind of file.
pub(crate) trait Columns: Sync {
    type Column: Copy + PartialEq + Sync;

    fn named(&self, heading: &str) -> Option<Self::Column>;
    fn heading(&self, column: Self::Column) -> &'static str;
    fn required(&self) -> &[Self::Column];
}

struct Header<'a, C: Columns> {
    kind: &'a C,
    /// Where its line starts.
    offset: usize,
    delimiter: u8,
    names: Vec<String>,
    columns: Vec<Option<C::Column>>,
}

pub(crate) struct Row<'a, Column> {
    texts: &'a [&'a str],
    columns: &'a [Option<Column>],
}

impl<'a, Column: Copy> Row<'a, Column> {
    pub fn cells(&self) -> impl Iterator<Item = (Column, &'a str)> {
        self.columns.iter().zip(self.texts).filter_map(|(&column, &text)| Some((column?, text)))
    }
}

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

fn top_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(['\n', '\r']).filter(|line| !line.trim().is_empty()).take(MAX_TITLE_LINES)
}

/// Whether the start of a file has all the lines among which its header may be.
pub(crate) fn shows_header(start: &str) -> bool {
    top_lines(start).count() == MAX_TITLE_LINES
}

impl<'a, C: Columns> Header<'a, C> {
    /// The first of the top lines that names the most columns.
    fn find(text: &str, kind: &'a C) -> Result<Self, FileError> {
        let candidates = top_lines(text).flat_map(|line| {
            let line = line.strip_prefix('\u{feff}').unwrap_or(line);
            DELIMITERS.into_iter().filter_map(move |delimiter| {
                let names = reader(line.as_bytes(), delimiter).into_records().next()?.ok()?;
                let columns = names.iter().map(|heading| kind.named(heading)).collect();
                let names = names.iter().map(String::from).collect();
                Some(Self { kind, offset: line.as_ptr().addr() - text.as_ptr().addr(), delimiter, names, columns })
            })
        });
        let best = candidates.min_by_key(|header| std::cmp::Reverse(header.columns.iter().flatten().count()));
        let header = best.ok_or(FileError::Empty)?;
        match header.fault() {
            Some(cause) => Err(Fault { offset: header.offset, cause }.located(LineEnds::default(), text)),
            None => Ok(header),
        }
    }

    fn fault(&self) -> Option<String> {
        let fields = || self.columns.iter().flatten();
        let missing = self.kind.required().iter().filter(|&f| !fields().any(|g| g == f));
        let missing: Vec<_> = missing.map(|&f| self.kind.heading(f)).collect();
        if !missing.is_empty() {
            return Some(format!("the header has no column named {}", missing.join(", ")));
        }
        let repeated = fields().find(|&f| fields().filter(|&g| g == f).count() > 1)?;
        Some(format!("the header has two columns for {}", self.kind.heading(*repeated)))
    }

    fn check(&self, row: &[&str], quoted: bool) -> Result<(), String> {
        // A stray delimiter or a cut line would otherwise shift or hide values without a sign.
        if row.len() != self.columns.len() && (row.len() < filled(&self.names) || filled(row) > self.columns.len()) {
            return Err(format!("the row has {} values, and the header {}", row.len(), self.columns.len()));
        }
        let holds_a_row = |text: &&str| {
            text.contains(['\n', '\r']) && text.split(char::from(self.delimiter)).count() >= self.kind.required().len()
        };
        if quoted && row.iter().any(holds_a_row) {
            return Err("a quotation mark is not closed, so the rows after it would be read as one value".into());
        }
        Ok(())
    }

    /// Reads the rows in some whole lines of `text`, and returns the offset reached. Unless the lines are the `last`,
    /// a row whose quotes are still open at their end is left unread.
    fn rows(
        &self,
        text: &str,
        lines: Range<usize>,
        last: bool,
        mut take: impl FnMut(Row<'_, C::Column>) -> Result<(), String>,
    ) -> Result<usize, Fault> {
        let part = &text[lines.clone()];
        let at = |offset: usize, cause: String| {
            // The reader's position can lie in the line ends before a row.
            let blank = part.bytes().skip(offset).take_while(|byte| b"\r\n".contains(byte)).count();
            Fault { offset: lines.start + offset + blank, cause }
        };
        let mut row = |offset: usize, texts: &[&str], quoted: bool| {
            // The header comes again where files were joined.
            if filled(texts) == 0 || self.names == texts {
                return Ok(());
            }
            let taken = self.check(texts, quoted).and_then(|()| take(Row { texts, columns: &self.columns }));
            taken.map_err(|cause| at(offset, cause))
        };

        // Without quotes a plain split gives the same values, and much sooner.
        if memchr(b'"', part.as_bytes()).is_none() {
            let (mut texts, mut row_start, mut start) = (Vec::new(), 0, 0);
            for end in memchr3_iter(self.delimiter, b'\n', b'\r', part.as_bytes()).chain([part.len()]) {
                texts.push(&part[start..end]);
                start = end + 1;
                if part.as_bytes().get(end) != Some(&self.delimiter) {
                    row(row_start, &texts, false)?;
                    texts.clear();
                    row_start = start;
                }
            }
            return Ok(lines.end);
        }

        // The line end in front keeps the reader from dropping a byte-order mark in mid-file. Only a row with open
        // quotes takes in the one behind.
        let behind: &[u8] = if last { b"" } else { b"\n" };
        let mut records = reader(b"\n".chain(part.as_bytes()).chain(behind), self.delimiter);
        let (mut record, mut offset) = (StringRecord::new(), 0);
        while records.read_record(&mut record).map_err(|error| at(offset, error.to_string()))? {
            let end = records.position().byte() as usize - 1;
            if end > part.len() {
                return Ok(lines.start + offset);
            }
            let has_delimiter = memchr(self.delimiter, record.as_slice().as_bytes()).is_some();
            row(offset, &record.iter().collect::<Vec<_>>(), has_delimiter)?;
            offset = end;
        }
        Ok(lines.end)
    }

    /// Does as [`Self::rows`] does, on all cores, and adds what `parse` makes of the rows to `batches`.
    fn rows_in_parallel<T: Send>(
        &self,
        text: &str,
        last: bool,
        parse: &(impl Fn(Row<'_, C::Column>) -> Result<T, String> + Sync),
        batches: &mut Vec<Vec<T>>,
    ) -> Result<usize, Fault> {
        let read = |lines: Range<usize>| {
            let (mut batch, last) = (Vec::new(), last && lines.end == text.len());
            self.rows(text, lines, last, |row| parse(row).map(|item| batch.push(item))).map(|end| (batch, end))
        };
        // Any line end is taken for the end of a row. What was read after one that proves to be in quotes is read again.
        let parts: Vec<_> = parts(text).into_par_iter().map(|lines| (lines.clone(), read(lines))).collect();
        let mut reached = 0;
        for (lines, guess) in parts {
            // A quote that is never closed would otherwise be scanned again for each part.
            let until = if lines.start - reached > PART_BYTES { text.len() } else { lines.end };
            let (batch, end) = if lines.start == reached { guess } else { read(reached..until) }?;
            batches.push(batch);
            reached = end;
            if until == text.len() {
                break;
            }
        }
        Ok(reached)
    }

    fn notes(self) -> Notes {
        let unread =
            self.names.into_iter().zip(self.columns).filter(|(name, field)| field.is_none() && !name.is_empty());
        Notes { ignored_columns: unread.map(|(name, _)| name).collect() }
    }
}

/// Runs of whole lines.
fn parts(text: &str) -> Vec<Range<usize>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let least = text.len().min(start + PART_BYTES);
        let end = memchr2(b'\n', b'\r', &text.as_bytes()[least..]).map_or(text.len(), |more| least + more + 1);
        parts.push(start..end);
        start = end;
    }
    parts
}

pub(crate) fn read<C: Columns>(
    text: &str,
    kind: &C,
    take: impl FnMut(Row<'_, C::Column>) -> Result<(), String>,
) -> Result<Notes, FileError> {
    let header = Header::find(text, kind)?;
    header
        .rows(text, header.offset..text.len(), true, take)
        .map_err(|fault| fault.located(LineEnds::default(), text))?;
    Ok(header.notes())
}

/// [`read`] for a file of any size, from a window that [`shows_header`]. `take` is given the rows in their order.
pub(crate) fn stream<C: Columns, T: Send>(
    mut window: Window<'_>,
    kind: &C,
    parse: impl Fn(Row<'_, C::Column>) -> Result<T, String> + Sync,
    mut take: impl FnMut(T),
) -> Result<Notes, FileError> {
    let header = Header::find(window.text()?, kind)?;
    window.pass(header.offset);
    let mut batches = Vec::new();
    loop {
        let (text, last) = (window.text()?, window.ended);
        let (earlier, mut reached) = (std::mem::take(&mut batches), Ok(0));
        // Taking is one thread's work, so it overlaps with the parsing of the next block.
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| reached = header.rows_in_parallel(text, last, &parse, &mut batches));
            earlier.into_iter().flatten().for_each(&mut take);
        });
        let reached = reached.map_err(|fault| fault.located(window.passed, text))?;
        if last {
            batches.into_iter().flatten().for_each(take);
            return Ok(header.notes());
        }
        window.pass(reached);
        window.grow()?;
    }
}

/// The number of values up to the last that is not blank.
fn filled(row: &[impl AsRef<str>]) -> usize {
    row.iter().rposition(|text| !trim(text.as_ref()).is_empty()).map_or(0, |last| last + 1)
}
