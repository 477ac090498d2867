//! Writes to standard output and standard error on a thread, so that a reader that stalls holds up nothing else.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use super::frame::{Drawn, Frame};

/// With this many bytes waiting, the output of actions and gates is dropped.
const ROOM_FOR_COMMANDS: usize = 4 << 20;
/// The rest is kept for careen's own lines, so that a chatty command cannot crowd them out.
const ROOM_FOR_PROGRESS: usize = 8 << 20;
/// Lines are joined up to what Linux writes to a pipe in one piece.
const LONGEST_WRITE: usize = 4096;

/// Says where a text goes, and when it may be dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The only kind for standard output. It is never dropped, and grows only by a short line for each eviction.
    Result,
    /// A question, or the error that ends the program. It is never dropped.
    Essential,
    Progress,
    CommandOutput,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stream {
    Output,
    Error,
}

enum Entry {
    Text(Stream, String),
    /// This many lines were dropped here.
    Gap(usize),
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    /// The memory that the texts for standard error take.
    bytes: usize,
    /// Only the latest is drawn.
    frame: Option<Frame>,
    is_frame_new: bool,
    is_writing: bool,
    writes: u64,
    lost_result: Option<io::Error>,
}

#[derive(Clone)]
pub(super) struct Printer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_work: Condvar,
    has_written: Condvar,
}

impl Printer {
    /// `describe_gap` makes the line that says how many were dropped.
    pub(super) fn start(describe_gap: fn(usize) -> String) -> Self {
        let printer = Self(Arc::default());
        let writer = printer.clone();
        thread::spawn(move || writer.write_for_ever(describe_gap));
        printer
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn print(&self, kind: Kind, text: String) {
        self.queue().push(kind, text);
        self.0.has_work.notify_one();
    }

    pub(super) fn change_frame(&self, change: impl FnOnce(&mut Option<Frame>)) {
        let mut queue = self.queue();
        change(&mut queue.frame);
        queue.is_frame_new = true;
        self.0.has_work.notify_one();
    }

    /// Blocks until all is written, or until the reader has taken nothing for `patience`.
    pub(super) fn flush(&self, patience: Duration) {
        let mut queue = self.queue();
        while queue.is_writing || queue.has_work() {
            let writes = queue.writes;
            let waited = self
                .0
                .has_written
                .wait_timeout_while(queue, patience, |queue| queue.writes == writes);
            (queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if queue.writes == writes {
                return;
            }
        }
    }

    /// Why a part of the result could not be written.
    pub(super) fn take_error(&self) -> Option<io::Error> {
        self.queue().lost_result.take()
    }

    fn write_for_ever(&self, describe_gap: fn(usize) -> String) {
        let mut drawn = Drawn::default();
        loop {
            let waited = self
                .0
                .has_work
                .wait_while(self.queue(), |queue| !queue.has_work());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let frame = queue.frame.clone();
            let batch = queue.take_batch(describe_gap);
            (queue.is_frame_new, queue.is_writing) = (false, true);
            drop(queue);

            drawn.update(frame);
            let written = batch.map_or(Ok(()), |(stream, text)| {
                drawn.suspend(|| write(stream, &text))
            });

            let mut queue = self.queue();
            queue.lost_result = written.err().or(queue.lost_result.take());
            queue.is_writing = false;
            queue.writes += 1;
            self.0.has_written.notify_all();
        }
    }
}

/// Fails only for a result that someone still wants.
fn write(stream: Stream, text: &str) -> io::Result<()> {
    match stream {
        Stream::Output => match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        },
        Stream::Error => io::stderr().write_all(text.as_bytes()).or(Ok(())),
    }
}

fn memory_for(stream: Stream, text: &str) -> usize {
    if stream == Stream::Error {
        size_of::<Entry>() + text.len()
    } else {
        0
    }
}

impl Queue {
    fn has_work(&self) -> bool {
        self.is_frame_new || !self.entries.is_empty()
    }

    fn push(&mut self, kind: Kind, text: String) {
        let (stream, room) = match kind {
            Kind::Result => (Stream::Output, usize::MAX),
            Kind::Essential => (Stream::Error, usize::MAX),
            Kind::Progress => (Stream::Error, ROOM_FOR_PROGRESS),
            Kind::CommandOutput => (Stream::Error, ROOM_FOR_COMMANDS),
        };
        if self.bytes < room {
            self.bytes += memory_for(stream, &text);
            self.entries.push_back(Entry::Text(stream, text));
        } else if let Some(Entry::Gap(lines)) = self.entries.back_mut() {
            *lines += text.lines().count();
        } else {
            self.entries.push_back(Entry::Gap(text.lines().count()));
        }
    }

    /// The next texts for one stream, joined.
    fn take_batch(&mut self, describe_gap: fn(usize) -> String) -> Option<(Stream, String)> {
        let (stream, mut batch) = match self.entries.pop_front()? {
            Entry::Text(stream, text) => (stream, text),
            Entry::Gap(lines) => return Some((Stream::Error, describe_gap(lines) + "\n")),
        };
        self.bytes -= memory_for(stream, &batch);
        while let Some(Entry::Text(next_stream, text)) = self.entries.front()
            && *next_stream == stream
            && batch.len() + text.len() <= LONGEST_WRITE
        {
            self.bytes -= memory_for(stream, text);
            batch.push_str(text);
            self.entries.pop_front();
        }
        Some((stream, batch))
    }
}

/// For the JSON log, which writes each of its lines in one call.
impl Write for Printer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.print(Kind::Progress, String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_counts_what_it_drops_and_keeps_results_in_order() {
        let mut queue = Queue::default();
        let long_line = "x".repeat(1023) + "\n";
        let sent = 20_000;
        (0..sent).for_each(|_| queue.push(Kind::CommandOutput, long_line.clone()));
        queue.push(Kind::Result, "first\n".into());
        queue.push(Kind::Progress, "a warning\n".into());
        (0..sent).for_each(|_| queue.push(Kind::Progress, long_line.clone()));
        queue.push(Kind::Result, "second\n".into());
        queue.push(Kind::Essential, "an error\n".into());
        assert!(queue.bytes < ROOM_FOR_PROGRESS + 2 * long_line.len());

        let batches = Vec::from_iter(std::iter::from_fn(|| {
            queue.take_batch(|lines| lines.to_string())
        }));
        let written_to = |wanted| -> String {
            batches
                .iter()
                .filter(|it| it.0 == wanted)
                .map(|it| it.1.as_str())
                .collect()
        };
        assert_eq!(written_to(Stream::Output), "first\nsecond\n");
        let errors = written_to(Stream::Error);
        let dropped: usize = errors
            .lines()
            .filter_map(|line| line.parse::<usize>().ok())
            .sum();
        assert_eq!(
            dropped + errors.lines().filter(|line| line.starts_with('x')).count(),
            2 * sent
        );
        assert!(errors.contains("a warning\n") && errors.ends_with("an error\n"));
        assert_eq!(queue.bytes, 0);
    }
}
