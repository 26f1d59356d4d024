//! A small pool of threads that share a list of jobs.

mod worker;

pub use worker::run_jobs;
