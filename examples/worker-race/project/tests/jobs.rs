use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

fn times_run(workers: usize) -> Vec<usize> {
    let jobs: Vec<AtomicUsize> = (0..16).map(|_| AtomicUsize::new(0)).collect();
    worker::run_jobs(&jobs, workers, |runs| {
        runs.fetch_add(1, Ordering::SeqCst);
        sleep(Duration::from_millis(5));
    });
    jobs.into_iter().map(AtomicUsize::into_inner).collect()
}

#[test]
fn one_worker_runs_each_job_once() {
    assert_eq!(times_run(1), [1; 16]);
}

#[test]
fn four_workers_run_each_job_once() {
    assert_eq!(times_run(4), [1; 16]);
}
