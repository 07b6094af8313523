//! Work that must not stop halfway because its caller has.

use std::pin::Pin;

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

/// Runs `work` on the caller's task, which costs less than a new one. If the caller drops it
/// unfinished, `orphaned` gets the rest of it, and what that returns runs in a task of its own.
pub async fn regardless<W: Future, O: Future<Output: Send> + Send + 'static>(
    tasks: &TaskTracker,
    work: Pin<Box<W>>,
    orphaned: impl FnOnce(Pin<Box<W>>) -> O,
) -> W::Output {
    let _counted = tasks.token();
    let mut unfinished = scopeguard::guard(work, |work| {
        // Work that has panicked, or whose runtime has stopped, cannot go on.
        if let (false, Ok(runtime)) = (std::thread::panicking(), Handle::try_current()) {
            tasks.spawn_on(orphaned(work), &runtime);
        }
    });
    let output = unfinished.as_mut().await;
    scopeguard::ScopeGuard::into_inner(unfinished);
    output
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_that_its_caller_drops_still_ends() {
        let (tasks, (go, wait), (done, ended)) =
            (TaskTracker::new(), oneshot::channel(), oneshot::channel());
        let work = Box::pin(async move { done.send(wait.await) });
        assert!(regardless(&tasks, work, |rest| rest).now_or_never().is_none());
        go.send(7).unwrap();
        assert_eq!(ended.await, Ok(Ok(7)));
    }
}
