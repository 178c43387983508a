//! The terminal that the progress bars draw on. It hands each finished picture to the output queue, and never blocks.

use std::io;
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressDrawTarget, TermLike};
use rustix::termios::tcgetwinsize;

use super::output::queue;
use super::output_stream::OutputStream;

const PICTURES_PER_SECOND: u8 = 20;

pub(super) fn bar_screen() -> ProgressDrawTarget {
    ProgressDrawTarget::term_like_with_hz(Box::new(BarScreen::default()), PICTURES_PER_SECOND)
}

/// The queue's writer erases the last picture itself, so all moves of the cursor are ignored.
#[derive(Debug, Default)]
struct BarScreen {
    rows: Mutex<Vec<String>>,
}

impl BarScreen {
    /// Its columns and rows.
    fn size(&self) -> (u16, u16) {
        let size = tcgetwinsize(OutputStream::Stderr.descriptor()).ok();
        size.filter(|it| it.ws_col > 0 && it.ws_row > 0)
            .map_or((80, 24), |it| (it.ws_col, it.ws_row))
    }
}

impl TermLike for BarScreen {
    fn width(&self) -> u16 {
        self.size().0
    }

    fn height(&self) -> u16 {
        self.size().1
    }

    /// It gets each row in one call, and then the spaces that would fill the row.
    fn write_str(&self, text: &str) -> io::Result<()> {
        if !text.trim().is_empty() {
            // With wrapping off, a row that is too long still takes only one line.
            let row = format!("\x1b[?7l{text}\x1b[?7h");
            self.rows.lock().unwrap_or_else(PoisonError::into_inner).push(row);
        }
        Ok(())
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)
    }

    fn flush(&self) -> io::Result<()> {
        let rows = std::mem::take(&mut *self.rows.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(queue) = queue() {
            queue.set_bars(rows);
        }
        Ok(())
    }

    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        Ok(())
    }
}
