//! Runs requests on threads of their own, so that a caller needs no runtime and may be inside one.

use std::io;
use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::AbortHandle;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads(cores.min(4))
        .thread_name("stores")
        .enable_all()
        .build()
});

pub(super) fn handle() -> io::Result<&'static Handle> {
    match &*RUNTIME {
        Ok(runtime) => Ok(runtime.handle()),
        Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
    }
}

/// Work that is under way. Dropping it stops the work.
pub(super) struct Pending<T> {
    answer: mpsc::Receiver<T>,
    task: AbortHandle,
}

impl<T: Send + 'static> Pending<T> {
    pub fn start(work: impl Future<Output = T> + Send + 'static) -> io::Result<Self> {
        let (sender, answer) = mpsc::sync_channel(1);
        let task = handle()?.spawn(async move {
            let _ = sender.send(work.await);
        });
        Ok(Self {
            answer,
            task: task.abort_handle(),
        })
    }

    pub fn wait(self) -> io::Result<T> {
        let answer = self.answer.recv();
        answer.map_err(|_| io::Error::other("the store's client failed: run this again"))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(super) fn run<T: Send + 'static>(
    work: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    Pending::start(work)?.wait()?
}
