//! Prints a run's events as lines or JSON, for `terminal_view`. When the reader falls behind, it only notes which
//! events are due, and the output thread later reads them from the record.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::event_lines;
use super::output::{json_line, queue, write};
use super::output_stream::OutputStream;
use super::style::format_warning;
use crate::event::{Event, EventRecord, RunEvent};
use crate::schedule::Schedule;
use crate::store::{EventStore, RunDir};

const EVENTS_PER_PAGE: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EventFormat {
    Json,
    Lines,
    /// Lines, without those that the progress bars make needless.
    LinesAboveBars,
}

pub(super) struct EventPrinter {
    renderer: EventRenderer,
    /// The run whose record holds the events.
    pub run: Option<RunDir>,
    /// The numbers of the events that a job in the output queue is yet to read.
    backlog: Arc<Mutex<Option<RangeInclusive<u64>>>>,
}

#[derive(Clone)]
struct EventRenderer {
    format: EventFormat,
    last_warning: String,
}

impl EventPrinter {
    pub fn new(format: EventFormat) -> Self {
        let renderer = EventRenderer { format, last_warning: String::new() };
        Self { renderer, run: None, backlog: Arc::default() }
    }

    pub fn format(&self) -> EventFormat {
        self.renderer.format
    }

    pub fn print(&mut self, record: &EventRecord, schedule: &Schedule) {
        let mut backlog = self.backlog.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(events) = &mut *backlog {
            *events = *events.start()..=record.seq;
        } else if let Some((queue, run)) = queue().zip(self.run.as_ref())
            && !queue.has_room_for_events()
        {
            *backlog = Some(record.seq..=record.seq);
            let (backlog, renderer, run) =
                (self.backlog.clone(), self.renderer.clone(), run.clone());
            queue.push_job(move || {
                let events = backlog.lock().unwrap_or_else(PoisonError::into_inner).take();
                if let Some(Err(error)) = events.map(|events| renderer.catch_up(&run, events)) {
                    let warning = format_warning(&format!("some events are not shown: {error:#}"));
                    OutputStream::Stderr.write(&OutputStream::Stderr.line(&warning));
                }
            });
        } else if let Some((stream, bytes)) = self.renderer.render(record, schedule) {
            write(stream, bytes);
        }
    }
}

impl EventRenderer {
    fn render(
        &mut self,
        record: &EventRecord,
        schedule: &Schedule,
    ) -> Option<(OutputStream, Vec<u8>)> {
        if self.format == EventFormat::Json {
            return Some((OutputStream::Stdout, json_line(record)));
        }
        if let Event::Run(RunEvent::Warning { text }) = &record.event
            && std::mem::replace(&mut self.last_warning, text.clone()) == *text
        {
            return None;
        }
        let line = event_lines::line(record, schedule, self.format == EventFormat::LinesAboveBars)?;
        Some((OutputStream::Stderr, OutputStream::Stderr.line(&line)))
    }

    /// Writes these stored events, at the reader's pace. It reads a page at a time, so it keeps no query open meanwhile.
    fn catch_up(mut self, run: &RunDir, events: RangeInclusive<u64>) -> Result<()> {
        let store = EventStore::open_existing(run)?.context("the run has been removed")?;
        // A line says how the run stood at its event, which takes all the events before it.
        let mut schedule = (self.format != EventFormat::Json).then(Schedule::default);
        let mut seq = if schedule.is_some() { 0 } else { events.start() - 1 };
        let no_schedule = Schedule::default();
        while seq < *events.end() {
            let page = store.page_after(seq, EVENTS_PER_PAGE)?;
            seq = page.last().context("the record has been cut short")?.seq;
            for record in page.iter().take_while(|record| record.seq <= *events.end()) {
                schedule.iter_mut().for_each(|schedule| schedule.apply(record));
                if events.contains(&record.seq)
                    && let Some((stream, bytes)) =
                        self.render(record, schedule.as_ref().unwrap_or(&no_schedule))
                {
                    stream.write(&bytes);
                }
            }
        }
        Ok(())
    }
}
