//! Threads for the engine, and waiting for them without the GIL.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use pyo3::prelude::*;

use crate::failure;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Python's own threads may have too small a stack for the engine.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> PyResult<()> {
    let thread = std::thread::Builder::new().stack_size(topicveil_engine::STACK_SIZE);
    let started = thread.name("topicveil".into()).spawn(work);
    started.map(drop).map_err(failure::unavailable)
}

/// The lock is only there to let the GIL go: one thread receives.
pub struct Inbox<T>(Mutex<Receiver<T>>);

impl<T: Send> Inbox<T> {
    pub fn new(receiver: Receiver<T>) -> Self {
        Self(Mutex::new(receiver))
    }

    /// Ctrl-C ends the wait. So does a thread that dies, which must not pass for one that is done.
    pub fn next(&self, py: Python) -> PyResult<T> {
        loop {
            match self.within(py, SIGNAL_INTERVAL) {
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => return Err(failure::crashed()),
            }
        }
    }

    pub fn within(&self, py: Python, time: Duration) -> Result<T, RecvTimeoutError> {
        py.detach(|| {
            let receiver = self.0.lock().map_err(|_| RecvTimeoutError::Disconnected)?;
            receiver.recv_timeout(time)
        })
    }
}
