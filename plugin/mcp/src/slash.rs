//! Servers that redirect `/mcp` to `/mcp/`, or the reverse.
//!
//! Behind a proxy their `Location` often has the wrong scheme or host. So it is never followed:
//! we ask again at the URL that we have, with the slash changed.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use reqwest::{Url, redirect::Policy};

/// Past this many, all are forgotten, which costs each of them one more request.
const MAX_REMEMBERED: usize = 10_000;

/// The URLs that have answered with such a redirect.
#[derive(Clone, Default)]
pub struct Slashes(Arc<Mutex<HashSet<String>>>);

/// `url` with a last slash added or removed.
pub fn toggled(url: &str) -> String {
    url.strip_suffix('/').map_or_else(|| format!("{url}/"), Into::into)
}

/// Whether a redirect from `url` to `location` only changes the last slash.
pub fn only_toggles(url: &str, location: &str) -> bool {
    let path = |location: &str| Some(Url::parse(url).ok()?.join(location).ok()?.path().to_owned());
    path(location).is_some_and(|to| Some(to) == path(&toggled(url)))
}

impl Slashes {
    /// Follows no redirect, and notes these.
    pub fn policy(&self) -> Policy {
        let known = self.0.clone();
        Policy::custom(move |attempt| {
            let from = attempt.previous().first().map(Url::as_str);
            if let Some(from) = from.filter(|from| only_toggles(from, attempt.url().as_str())) {
                let mut known = known.lock();
                if known.len() >= MAX_REMEMBERED {
                    known.clear();
                }
                known.remove(&toggled(from));
                known.insert(from.into());
            }
            attempt.stop()
        })
    }

    /// Where to ask for `url`.
    pub fn spelling(&self, url: &str) -> String {
        if self.0.lock().contains(url) { toggled(url) } else { url.into() }
    }
}
