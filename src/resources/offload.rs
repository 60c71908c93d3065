//! Work that would hold up the event loop: decoding, compressing, scanning JSON and hashing passwords.
//!
//! There are two threads, each doing one piece at a time. That bounds the work's own memory, such as a decoder's
//! window, and no run of huge pieces keeps an ordinary one waiting.

use std::sync::{LazyLock, mpsc};

use tokio::sync::oneshot;

/// Work on up to this many bytes takes under a millisecond, and is done in place.
pub const IN_PLACE: usize = 128 * 1024;
pub const LIGHT: usize = 1 << 20;
pub const HEAVY: usize = usize::MAX;

type Thread = mpsc::Sender<Box<dyn FnOnce() + Send>>;

static LIGHT_THREAD: LazyLock<Thread> = LazyLock::new(|| start(0));
static HEAVY_THREAD: LazyLock<Thread> = LazyLock::new(|| start(10));

/// `None` if no thread could be started.
pub async fn run<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if bytes <= IN_PLACE {
        return Some(work());
    }
    let (result, done) = oneshot::channel();
    let unless_unwanted = move || {
        if !result.is_closed() {
            let _ = result.send(work());
        }
    };
    if bytes <= LIGHT { &LIGHT_THREAD } else { &HEAVY_THREAD }.send(Box::new(unless_unwanted)).ok()?;
    done.await.ok()
}

fn start(niceness: i32) -> Thread {
    let (thread, pieces): (Thread, _) = mpsc::channel();
    let _ = std::thread::Builder::new().name("offload".into()).spawn(move || {
        // So that it gives way to the event loop where cores are few. Only on Linux is a priority one thread's.
        if cfg!(target_os = "linux") {
            let _ = rustix::process::nice(niceness);
        }
        pieces.into_iter().for_each(|piece| piece());
    });
    thread
}
