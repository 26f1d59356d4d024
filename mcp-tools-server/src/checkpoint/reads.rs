//! Notes which tracked files are opened, and which of their folders are listed, while a command runs.
//!
//! From this the host knows whether set-up's products depend on a file that the model later changes.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// The kernel keeps 16,384 events, which no program makes in this time.
const DRAIN_INTERVAL: Duration = Duration::from_millis(10);

pub struct ReadWatch {
    /// Dropping this ends the thread.
    keep_going: Sender<()>,
    thread: JoinHandle<Option<BTreeSet<PathBuf>>>,
}

impl ReadWatch {
    /// `None` where the system allows too few watches.
    pub fn start(root: &Path, tracked: Vec<PathBuf>) -> Option<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let folders: BTreeSet<&Path> = tracked.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        let mut watched = HashMap::new();
        for folder in folders {
            match inotify::add_watch(&events, root.join(folder), WatchFlags::OPEN | WatchFlags::MOVED_FROM) {
                Ok(watch) => drop(watched.insert(watch, folder.to_owned())),
                Err(Errno::NOENT) => {}
                Err(_) => return None,
            }
        }
        let (keep_going, until_dropped) = channel();
        let root = root.to_owned();
        let thread = std::thread::spawn(move || {
            let mut reads = collect(&events, &watched, &until_dropped)?;
            let tracked = BTreeSet::from_iter(tracked);
            let unseen: Vec<PathBuf> =
                tracked.iter().filter(|file| may_be_read_unseen(&root, file, &tracked, &reads)).cloned().collect();
            reads.extend(unseen);
            Some(reads)
        });
        Some(Self { keep_going, thread })
    }

    /// Paths from the root, which itself is the empty path. `None` if some events were lost.
    pub fn finish(self) -> Option<BTreeSet<PathBuf>> {
        drop(self.keep_going);
        self.thread.join().ok()?
    }
}

/// Making a hard link is no event, and neither is following a symbolic one.
fn may_be_read_unseen(root: &Path, file: &Path, tracked: &BTreeSet<PathBuf>, reads: &BTreeSet<PathBuf>) -> bool {
    let Ok(found) = root.join(file).symlink_metadata() else { return false };
    if !found.is_symlink() {
        return found.nlink() > 1;
    }
    let target = || Some(root.join(file).canonicalize().ok()?.strip_prefix(root).ok()?.to_owned());
    // Only where a link leads to tracked files is it known that nothing went through it.
    target().is_none_or(|target| {
        let is_in = |paths: &BTreeSet<PathBuf>| {
            paths.range(target.clone()..).next().is_some_and(|path| path.starts_with(&target))
        };
        is_in(reads) || !is_in(tracked)
    })
}

fn collect(
    events: &OwnedFd,
    watched: &HashMap<i32, PathBuf>,
    until_dropped: &Receiver<()>,
) -> Option<BTreeSet<PathBuf>> {
    let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
    let mut reader = inotify::Reader::new(events, &mut buffer);
    let mut opened = BTreeSet::new();
    loop {
        let is_last = until_dropped.recv_timeout(DRAIN_INTERVAL) == Err(RecvTimeoutError::Disconnected);
        loop {
            let event = match reader.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => continue,
                _ => return None,
            };
            let folder = watched.get(&event.wd())?;
            opened.insert(
                event.file_name().map_or(folder.clone(), |name| folder.join(OsStr::from_bytes(name.to_bytes()))),
            );
        }
        if is_last {
            return Some(opened);
        }
    }
}
