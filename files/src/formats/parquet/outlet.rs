//! The library wants to own what it writes to, and a sink only borrows that. So it writes to a channel.

use std::io::{self, Write};
use std::sync::mpsc::SyncSender;

const OUTPUT_BYTES: usize = 1 << 20;

/// With no `sender`, the bytes stay in it.
#[derive(Default)]
pub(super) struct Outlet {
    pub bytes: Vec<u8>,
    pub sender: Option<SyncSender<Vec<u8>>>,
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend_from_slice(bytes);
        if let Some(sender) = self
            .sender
            .as_ref()
            .filter(|_| self.bytes.len() >= OUTPUT_BYTES)
        {
            sender
                .send(std::mem::take(&mut self.bytes))
                .or(Err(io::ErrorKind::BrokenPipe))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
