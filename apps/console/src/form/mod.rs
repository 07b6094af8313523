//! Forms. Each is one operation, and its fields are that operation's input.

pub mod fields;
mod once;
pub mod problem;
pub mod submit;

use std::collections::BTreeMap;

use alloy_primitives::hex;
use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::Value;
use sha2::{Digest, Sha256};

use self::{
    fields::{Field, Widget},
    problem::Problem,
};
use crate::visit::Visit;

/// One form on a page.
pub struct Form<'a> {
    visit: &'a Visit,
    /// Empty for a filter, which changes nothing.
    operation: &'static str,
    /// Its hidden fields. They also tell it from the page's other forms.
    hidden: Vec<(&'static str, String)>,
    /// What its fields hold at first, as the API gave it.
    current: &'a Value,
    /// What a filter was asked, and why that was refused.
    refused: Option<&'a ApiError>,
}

/// Stands for what a field held when it was shown, so that an edit sends only what was changed.
fn fingerprint(shown: &str) -> String {
    hex::encode(&Sha256::digest(fields::tidy(shown))[..8])
}

impl Visit {
    pub fn form(&self, operation: &'static str) -> Form<'_> {
        Form { visit: self, operation, hidden: Vec::new(), current: &Value::Null, refused: None }
    }

    /// A form whose fields are the page's query.
    pub fn filter<'a>(&'a self, refused: Option<&'a ApiError>) -> Form<'a> {
        Form { refused, ..self.form("") }
    }
}

impl<'a> Form<'a> {
    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.hidden.push((name, value.into()));
        self
    }

    /// Has the visitor answer `question` on a page of its own, before anything is done.
    pub fn asking(self, question: impl Into<String>) -> Self {
        self.with(submit::QUESTION, question)
    }

    pub fn showing(self, current: &'a Value) -> Self {
        Self { current, ..self }
    }

    /// What was typed and what was wrong with it, if this is a filter or has just been refused.
    fn typed(&self) -> Option<(&BTreeMap<String, String>, Option<&ApiError>)> {
        let visit = self.visit;
        if self.operation.is_empty() {
            return Some((&visit.query, self.refused));
        }
        let is_posted = |(name, value): &(&str, String)| {
            *name == submit::QUESTION || visit.posted(name) == value
        };
        let is_this =
            visit.posted("operation") == self.operation && self.hidden.iter().all(is_posted);
        Some((visit.form.as_ref()?, Some(visit.refusal.as_ref()?))).filter(|_| is_this)
    }

    /// A key that can change nothing is shown no form that would.
    fn is_allowed(&self) -> bool {
        let limited =
            self.visit.caller.as_ref().filter(|it| it.pay_only && !self.operation.is_empty());
        limited.is_none_or(|it| {
            !it.read_only && self.visit.spec(self.operation).is_ok_and(|spec| spec.is_paying)
        })
    }

    /// Keeps `content` behind a click, unless this form has just been refused.
    pub fn folded(&self, summary: &str, content: Markup) -> Markup {
        html! { @if self.is_allowed() { details open[self.typed().is_some()] { summary { (summary) } (content) } } }
    }

    pub fn render(&self, button: &str, fields: Markup) -> Markup {
        let (visit, is_filter) = (self.visit, self.operation.is_empty());
        html! {
            @if self.is_allowed() {
                form method=[(!is_filter).then_some("post")] action=[(!is_filter).then(|| visit.here())] {
                    @if !is_filter {
                        input type="hidden" name="csrf" value=(visit.csrf());
                        input type="hidden" name="operation" value=(self.operation);
                    }
                    @for (name, value) in &self.hidden { input type="hidden" name=(name) value=(value); }
                    (fields)
                    button.danger[self.operation.starts_with("delete")] { (button) }
                }
            }
        }
    }

    pub fn button(&self, text: &str) -> Markup {
        self.render(text, html! {})
    }

    /// A `ref` that stays the same if a refused form is sent again.
    pub fn reference(&self) -> Markup {
        let typed = self.typed().and_then(|(typed, _)| typed.get("ref").cloned());
        html! { input type="hidden" name="ref" value=(typed.unwrap_or_else(submit::new_reference)); }
    }

    pub fn optional(&self, name: &str) -> Markup {
        self.field(name, None, false, &[])
    }

    pub fn required(&self, name: &str) -> Markup {
        self.field(name, None, true, &[])
    }

    /// A required field that has another label here.
    pub fn labelled(&self, name: &str, label: &str) -> Markup {
        self.field(name, Some(label), true, &[])
    }

    pub fn choice(&self, name: &str, options: &[(&str, impl AsRef<str>)]) -> Markup {
        let options: Vec<_> = options.iter().map(|(value, text)| (*value, text.as_ref())).collect();
        self.field(name, None, false, &options)
    }

    /// A choice that has no default, since a slip would be for good.
    pub fn decision(&self, options: &[(&str, &str)]) -> Markup {
        self.field("outcome", None, true, &[&[("", "Choose…")], options].concat())
    }

    fn field(
        &self,
        name: &str,
        label: Option<&str>,
        is_required: bool,
        options: &[(&str, &str)],
    ) -> Markup {
        let Some(field) = fields::find(name) else { return html! {} };
        let (typed, error) = self.typed().unzip();
        let typed = |name: &str| typed.and_then(|typed| typed.get(name));
        let shown = field.show(&self.current[name]);
        let value = typed(name).filter(|_| field.widget != Widget::Secret).unwrap_or(&shown);
        let problem = error
            .flatten()
            .map(Problem::of)
            .filter(|it| it.fields.iter().any(|it| it.name == name));
        let (id, was) =
            (problem.as_ref().map(|_| format!("{name}-problem")), format!("{}{name}", submit::WAS));
        let size = match field.widget {
            Widget::Amount | Widget::Number => "amount",
            Widget::Line | Widget::Secret | Widget::Words => "wide",
            Widget::Paragraph | Widget::Lines | Widget::Pairs | Widget::Json => "long",
            Widget::Date | Widget::Switch | Widget::Choice(_) => "",
        };
        html! {
            div.field.(size) {
                label { span { (label.unwrap_or(field.label)) } (control(field, value, is_required, id.as_deref(), options)) }
                @if let Some(problem) = problem { span.problem id=[&id] { (problem.text) } }
                @if self.operation.starts_with("patch") {
                    input type="hidden" name=(was) value=(typed(&was).cloned().unwrap_or_else(|| fingerprint(&shown)));
                }
            }
        }
    }
}

/// `problem` is the id of the text that says what is wrong with it.
fn control(
    field: Field,
    value: &str,
    is_required: bool,
    problem: Option<&str>,
    options: &[(&str, &str)],
) -> Markup {
    let (name, invalid, example) =
        (field.name, problem.map(|_| "true"), Some(field.example).filter(|it| !it.is_empty()));
    let options = match field.widget {
        Widget::Switch => &[("false", "No"), ("true", "Yes")],
        Widget::Choice(own) if options.is_empty() => own,
        _ => options,
    };
    let (kind, mode) = match field.widget {
        Widget::Date => ("date", None),
        Widget::Amount => ("text", Some("decimal")),
        Widget::Number => ("text", Some("numeric")),
        _ => ("text", None),
    };
    html! {
        @match field.widget {
            Widget::Switch | Widget::Choice(_) => select name=(name) required[is_required] aria-invalid=[invalid] aria-describedby=[problem] {
                @for (option, text) in options { option value=(option) selected[*option == value] { (text) } }
            },
            Widget::Paragraph | Widget::Lines | Widget::Pairs | Widget::Json => {
                textarea name=(name) rows=(value.lines().count().clamp(2, 12)) placeholder=[example] aria-invalid=[invalid] aria-describedby=[problem] { (value) }
            }
            _ => {
                input type=(kind) name=(name) value=(value) placeholder=[example] inputmode=[mode] required[is_required]
                    autocomplete=[(field.widget == Widget::Secret).then_some("off")] aria-invalid=[invalid] aria-describedby=[problem];
            }
        }
    }
}
