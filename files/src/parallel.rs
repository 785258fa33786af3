//! Work on several threads.

use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use topicveil_engine::STACK_SIZE;

use crate::error::Problem;

const MAX_THREADS: usize = 8;

type Reply<T> = SyncSender<Result<T, Problem>>;

/// Maps items, and yields the results in order.
///
/// The threads are not joined: one may be waiting on a pipe. They end once the iterator is dropped.
pub(crate) fn in_parallel<I, T, W>(
    items: impl Iterator<Item = Result<I, Problem>> + Send + 'static,
    new_worker: impl Fn() -> W,
) -> Result<impl Iterator<Item = Result<T, Problem>>, Problem>
where
    I: Send + 'static,
    T: Send + 'static,
    W: FnMut(I) -> Result<T, Problem> + Send + 'static,
{
    let threads = thread_count();
    let (jobs, waiting) = sync_channel::<(Result<I, Problem>, Reply<T>)>(threads);
    let (promises, results) = sync_channel::<Receiver<_>>(2 * threads);
    let waiting = Arc::new(Mutex::new(waiting));
    for _ in 0..threads {
        let (waiting, mut work) = (waiting.clone(), new_worker());
        spawn(move || {
            while let Some((item, reply)) = waiting.lock().ok().and_then(|it| it.recv().ok()) {
                let _ = reply.send(item.and_then(&mut work));
            }
        })?;
    }
    let reader = spawn(move || {
        for item in items {
            let ((reply, promise), is_last) = (sync_channel(1), item.is_err());
            if promises.send(promise).is_err() || jobs.send((item, reply)).is_err() || is_last {
                return;
            }
        }
    })?;
    // A thread that dies must not pass for the end of the file.
    let crashed = || Problem::new("it is damaged in a way that its decoder did not foresee");
    let ending = std::iter::once(reader)
        .filter_map(move |reader| reader.join().err().map(|_| Err(crashed())));
    Ok(results
        .into_iter()
        .map(move |promise| promise.recv().unwrap_or_else(|_| Err(crashed())))
        .chain(ending))
}

/// Returns once all items are done, or one has failed. Unless `shares`, no thread is started.
pub(crate) fn for_each_in_parallel<T, E: Send>(
    items: impl Iterator<Item = T> + Send,
    shares: bool,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let items = Mutex::new(items);
    let next = || items.lock().ok()?.next();
    let work = || std::iter::from_fn(next).try_for_each(&work);
    thread::scope(|scope| {
        let start = |_| {
            thread::Builder::new()
                .stack_size(STACK_SIZE)
                .spawn_scoped(scope, work)
        };
        let others: Vec<_> = (1..if shares { thread_count() } else { 1 })
            .flat_map(start)
            .collect();
        let own = work();
        let theirs = others
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        theirs.chain([own]).collect()
    })
}

fn thread_count() -> usize {
    thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS)
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Problem> {
    let thread = thread::Builder::new().stack_size(STACK_SIZE);
    thread.spawn(work).map_err(Problem::Read)
}
