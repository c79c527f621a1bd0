//! The page that a visitor waits on, built in or from a policy's template.

use std::{sync::LazyLock, time::Duration};

use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value, context, value::Serde};

use super::{
    PREFIX,
    wording::{ENGLISH, Wording},
};
use crate::{
    Reason, Refusal,
    retry::{whole_millis, whole_seconds},
    stages::room::{Phase, Venue, Visit},
};

const NAME: &str = "page";
pub(crate) const SCRIPT: &str = include_str!("page.js");
/// In seconds. A page that reloads more often cannot be read.
const SHORTEST_REFRESH: u64 = 3;
#[rustfmt::skip]
const VARIABLES: [&str; 15] = [
    "lang", "room", "view", "title", "explanation", "message", "position", "eta", "eta_ms", "progress",
    "countdown", "leave_url", "text", "script", "has_place",
];

static BUILT_IN: LazyLock<Template> = LazyLock::new(|| {
    Template::checked(include_str!("page.html.jinja")).expect("the built-in page is sound")
});

#[derive(Clone, Copy)]
pub(crate) enum Scene<'a> {
    Waiting(&'a Visit),
    Refused(&'a Refusal),
    Left,
}

pub(crate) struct Page {
    pub html: String,
    pub is_built_in: bool,
}

pub(super) struct Template {
    environment: Environment<'static>,
    /// If not, a tag is added that reloads it.
    has_script: bool,
}

impl Template {
    /// A template that parses, names only what it will be given, and renders.
    pub fn checked(source: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_auto_escape_callback(|_| AutoEscape::Html);
        environment.add_template_owned(NAME, source.to_owned())?;
        let used = environment.get_template(NAME)?.undeclared_variables(false);
        let is_known = |name: &str| {
            VARIABLES.contains(&name) || environment.globals().any(|(global, _)| global == name)
        };
        if let Some(unknown) = used.iter().filter(|name| !is_known(name)).min() {
            let cause = format!("there is no `{unknown}`; use {}", VARIABLES.join(", "));
            return Err(Error::new(ErrorKind::UndefinedError, cause));
        }
        let template = Self { has_script: used.contains("script"), environment };
        template.render(&variables("room", Scene::Left, &ENGLISH)).map(|_| template)
    }

    fn render(&self, variables: &Value) -> Result<String, Error> {
        self.environment.get_template(NAME)?.render(variables)
    }
}

impl Scene<'_> {
    fn view(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Waiting(visit) => match visit.phase {
                Phase::Closed => "held",
                Phase::Paused => "paused",
                _ if visit.is_booked => "booked",
                phase => phase.name(),
            },
            Self::Refused(refusal) => match refusal.reason() {
                Reason::RoomClosed => "closed",
                Reason::RoomFull => "full",
                Reason::TooManyPlaces => "crowded",
                Reason::StoreUnavailable | Reason::WaitingRoom => "unavailable",
                _ => "refused",
            },
        }
    }

    fn next_look(self) -> Option<Duration> {
        match self {
            Self::Waiting(visit) => Some(visit.poll_after),
            Self::Refused(refusal) => refusal.retry().after(),
            Self::Left => None,
        }
    }

    /// A tag that loads the page again. Without a URL, it would only scroll to the address's
    /// fragment; a control character is the one way to write the empty URL, which has none.
    fn refresh(self) -> Option<String> {
        let seconds = whole_seconds(self.next_look()?).max(SHORTEST_REFRESH);
        Some(format!("<meta http-equiv=\"refresh\" content=\"{seconds}; url=&#1;\">"))
    }
}

impl Venue {
    /// `languages` is the visitor's `Accept-Language`.
    pub fn page(&self, scene: Scene<'_>, languages: &str) -> Page {
        let (front, variables) =
            (self.front.load(), variables(self.name, scene, Wording::asked_for(languages)));
        // Visitors are still served if the policy's template fails on a value that it was not tried with.
        let failed =
            |error: &Error| tracing::debug!(room = self.name, %error, "the room's page fails");
        let own = front.template.as_ref().and_then(|template| {
            Some((template.render(&variables).inspect_err(failed).ok()?, template.has_script))
        });
        let is_built_in = own.is_none();
        let (mut html, has_script) = own.unwrap_or_else(|| {
            (BUILT_IN.render(&variables).expect("the built-in page is sound"), true)
        });
        let polls = has_script && matches!(scene, Scene::Waiting(_));
        html.extend(scene.refresh().filter(|_| !polls));
        Page { html, is_built_in }
    }
}

fn variables(room: &str, scene: Scene<'_>, text: &'static Wording) -> Value {
    let (view, visit) =
        (scene.view(), if let Scene::Waiting(it) = scene { Some(it) } else { None });
    let words = text.views.iter().find(|(name, ..)| *name == view);
    let (_, title, explanation) = *words.expect("every view has its words");
    let message = match scene {
        Scene::Waiting(visit) => visit.message.as_deref(),
        Scene::Refused(refusal) => refusal.message(),
        Scene::Left => None,
    };
    let eta = visit.and_then(|visit| visit.eta);
    context! {
        lang => text.lang,
        room,
        view,
        title,
        explanation,
        message => message.unwrap_or(""),
        has_place => visit.is_some(),
        position => visit.and_then(|visit| visit.position).map(grouped).unwrap_or_default(),
        eta => text.spans.in_words(eta),
        eta_ms => eta.map(whole_millis),
        progress => visit.and_then(|visit| visit.progress).unwrap_or(0),
        countdown => visit.and_then(|visit| visit.starts_in).map(on_a_clock).unwrap_or_default(),
        leave_url => format!("{PREFIX}{room}/leave"),
        text => Serde(text),
        script => Value::from_safe_string(visit.map(|it| script(room, it, text)).unwrap_or_default()),
    }
}

/// What keeps the page up to date: the script, and without that a reload.
fn script(room: &str, visit: &Visit, text: &Wording) -> String {
    let settings = serde_json::json!({
        "url": format!("{PREFIX}{room}/status"),
        "poll_after_ms": whole_millis(visit.poll_after),
        "starts_in_ms": visit.starts_in.map(whole_millis),
        "spans": text.spans,
        "views": text.views[..6],
    });
    let settings = settings.to_string().replace('&', "&amp;").replace('\'', "&#39;");
    let refresh = Scene::Waiting(visit).refresh().unwrap_or_default();
    format!("<noscript>{refresh}</noscript><script data-room='{settings}'>{SCRIPT}</script>")
}

fn grouped(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1_000), number % 1_000),
    }
}

fn on_a_clock(left: Duration) -> String {
    match whole_seconds(left) {
        seconds @ ..3_600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60),
    }
}
