//! The console over plain HTTP, used as a browser would use it.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::*;

pub type Fields = BTreeMap<String, String>;

/// A browser's tab, with its cookies.
pub struct Tab {
    api: Api,
    cookies: Mutex<Fields>,
}

fn unescape(html: &str) -> String {
    html.replace("&quot;", "\"").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

fn attribute(tag: &str, name: &str) -> Option<String> {
    Some(unescape(tag.split('>').next()?.split(&format!(" {name}=\"")).nth(1)?.split('"').next()?))
}

/// The words of some HTML.
pub fn words(html: &str) -> String {
    unescape(
        &html
            .split('<')
            .map(|part| part.split_once('>').map_or(part, |(_, text)| text))
            .collect::<String>(),
    )
}

/// Each block of code on a page, with the words just before it.
pub fn snippets(html: &str) -> Vec<(String, String)> {
    let parts: Vec<_> = html.split("<pre").collect();
    let snippet = |[before, own]: &[&str; 2]| {
        let title = words(&before[before.rfind("<h3").max(before.rfind("<p>")).unwrap()..]);
        (title, words(&own[own.find('>').unwrap() + 1..own.find("</pre>").unwrap()]))
    };
    parts.array_windows().map(snippet).collect()
}

/// What a browser would send for each form of a page.
fn forms(html: &str) -> Vec<Fields> {
    let field = |tag: &str| {
        let value = match tag.split(' ').next()? {
            "input" => attribute(tag, "value").unwrap_or_default(),
            "textarea" => unescape(tag.split_once('>')?.1),
            _ => return None,
        };
        Some((attribute(tag, "name")?, value))
    };
    let chosen = |select: &str| {
        let mut options = select.split("</select>").next()?.split("<option").skip(1);
        let option =
            options.clone().find(|option| option.contains("\" selected")).or(options.next())?;
        Some((attribute(select, "name")?, attribute(option, "value")?))
    };
    let read = |form: &str| {
        let form = form.split("</form>").next().unwrap();
        form.split('<')
            .filter_map(field)
            .chain(form.split("<select").skip(1).filter_map(chosen))
            .collect()
    };
    html.split("<form").skip(1).map(read).collect()
}

impl Answer {
    /// The page's one form that has all of `marks`, filled in with `typed`.
    #[track_caller]
    pub fn form(&self, marks: &[(&str, &str)], typed: &[(&str, &str)]) -> Fields {
        let mut found = forms(&self.body);
        found.retain(|form| {
            marks.iter().all(|(name, value)| form.get(*name).is_some_and(|it| it == value))
        });
        assert_eq!(found.len(), 1, "{marks:?} in {}", self.body);
        for (name, value) in typed {
            *found[0].get_mut(*name).unwrap_or_else(|| panic!("no field {name}")) =
                value.to_string();
        }
        found.remove(0)
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        assert!(words(&self.body).contains(text), "{text:?} is not in {}", words(&self.body));
        self
    }

    #[track_caller]
    pub fn hides(&self, text: &str) -> &Self {
        assert!(!words(&self.body).contains(text), "{text:?} is in {}", words(&self.body));
        self
    }

    /// The text beside the field that is marked as wrong.
    #[track_caller]
    pub fn beside(&self, field: &str) -> String {
        let (_, rest) = self
            .body
            .split_once(&format!(" id=\"{field}-problem\">"))
            .unwrap_or_else(|| panic!("{}", words(&self.body)));
        assert!(self.body.contains(&format!("aria-describedby=\"{field}-problem\"")));
        words(rest.split('<').next().unwrap())
    }

    /// The target of the link with this text.
    pub fn link(&self, text: &str) -> String {
        let link = self
            .body
            .split("<a")
            .find(|link| link.split("</a>").next().unwrap().contains(&format!(">{text}")));
        attribute(link.unwrap(), "href").unwrap()
    }
}

impl Tab {
    pub fn new(api: &Api) -> Self {
        Self { api: api.anonymous(), cookies: Mutex::default() }
    }

    /// Signed in with the key of `org`.
    pub async fn of(org: &Api) -> Self {
        let tab = Self::new(org);
        let answer = tab
            .send(tab.request(Method::POST, "/sign-in").form(&[("key", org.key.as_ref().unwrap())]))
            .await;
        let attributes = answer.header("set-cookie").unwrap().split_once(';').unwrap().1;
        assert_eq!((answer.status, attributes), (303, " Path=/console; HttpOnly; SameSite=Lax"));
        tab
    }

    pub fn token(&self) -> String {
        self.cookies.lock()["farebox_console"].clone()
    }

    /// `page` is below `/console`.
    pub fn request(&self, method: Method, page: &str) -> RequestBuilder {
        let cookies: Vec<_> =
            self.cookies.lock().iter().map(|(name, value)| format!("{name}={value}")).collect();
        self.api.request(method, &format!("/console{page}")).header("cookie", cookies.join("; "))
    }

    async fn send(&self, request: RequestBuilder) -> Answer {
        let answer = request.answer().await;
        for cookie in answer.headers.get_all("set-cookie") {
            let (name, value) =
                cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.lock().insert(name.into(), value.into());
        }
        self.cookies.lock().retain(|_, value| !value.is_empty());
        answer
    }

    pub async fn get(&self, page: &str) -> Answer {
        self.send(self.request(Method::GET, page)).await
    }

    pub async fn csrf(&self) -> String {
        forms(&self.get("").await.body)[0]["csrf"].clone()
    }

    /// Sends a form, and follows its redirect.
    pub async fn post(&self, page: &str, form: &Fields) -> Answer {
        let answer = self.send(self.request(Method::POST, page).form(form)).await;
        match answer.header("location") {
            Some(to) => self.get(to.strip_prefix("/console").unwrap()).await,
            None => answer,
        }
    }

    /// Opens a page, and sends the form for `operation` that has `marks`.
    pub async fn fill(
        &self,
        page: &str,
        operation: &str,
        marks: &[(&str, &str)],
        typed: &[(&str, &str)],
    ) -> Answer {
        self.post(
            page,
            &self.get(page).await.form(&[&[("operation", operation)], marks].concat(), typed),
        )
        .await
    }

    /// The same, and says yes to the question that must follow.
    pub async fn confirm(
        &self,
        page: &str,
        operation: &str,
        marks: &[(&str, &str)],
        typed: &[(&str, &str)],
    ) -> Answer {
        let asked = self.fill(page, operation, marks, typed).await;
        self.post(page, &asked.shows("Are you sure?").form(&[("operation", operation)], &[])).await
    }
}
