use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Runs `work` once for each job, on `workers` threads.
pub fn run_jobs<T: Sync>(jobs: &[T], workers: usize, work: impl Fn(&T) + Sync) {
    let next = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| loop {
                let index = next.load(Ordering::SeqCst);
                let Some(job) = jobs.get(index) else { break };
                work(job);
                next.store(index + 1, Ordering::SeqCst);
            });
        }
    });
}
