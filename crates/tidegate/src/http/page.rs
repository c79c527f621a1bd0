//! A refusal for a person.

use super::written::Written;
use crate::{Reason, Refusal, retry::whole_seconds};

const STYLE: &str = ":root{color-scheme:light dark}body{font:1.1rem/1.5 system-ui,sans-serif;max-width:32rem;\
                     margin:18vh auto;padding:0 1.5rem}h1{font-size:1.6rem}small{opacity:.65}";

pub(super) fn write(out: &mut Written, refusal: &Refusal) {
    let (title, explanation) = wording(refusal.reason());
    out.text("<!doctype html><html lang=en><meta charset=utf-8>");
    out.text("<meta name=viewport content=\"width=device-width,initial-scale=1\">");
    out.text("<title>").text(title).text("</title><style>").text(STYLE).text("</style>");
    out.text("<main><h1>").text(title).text("</h1><p>").text(explanation);
    if let Some(wait) = refusal.retry().after() {
        let (count, unit) = in_words(whole_seconds(wait));
        out.text(" Please try again in ").number(count).text(unit).text(if count == 1 {
            "."
        } else {
            "s."
        });
    }
    if let Some(message) = refusal.message() {
        escaped(out.text("<p dir=auto>"), message);
    }
    escaped(out.text("<p><small>").text(refusal.reason().code()).text(": "), refusal.scope());
    out.text("</small></main></html>");
}

fn wording(reason: Reason) -> (&'static str, &'static str) {
    match (reason, reason.status()) {
        (Reason::RateLimited, _) => {
            ("Too many requests", "You have sent more requests than this site allows.")
        }
        (Reason::ConcurrencyLimited, _) => {
            ("Too many requests", "Your earlier requests have not finished yet.")
        }
        (Reason::QuotaExceeded, _) => ("Allowance used up", "You have used all of your allowance."),
        (Reason::Banned, _) => ("Access paused", "Your requests are being turned away for now."),
        (Reason::CostTooLarge, _) | (_, 413) => {
            ("Request too large", "This is more than one request may ask for.")
        }
        (_, 429 | 503) => ("The site is busy", "It cannot take your request just now."),
        _ => ("Request not understood", "Something in the request is missing or wrong."),
    }
}

/// Rounded up to the unit that a person would use.
fn in_words(seconds: u64) -> (u64, &'static str) {
    match seconds {
        ..120 => (seconds, " second"),
        120..7_200 => (seconds.div_ceil(60), " minute"),
        7_200..172_800 => (seconds.div_ceil(3_600), " hour"),
        _ => (seconds.div_ceil(86_400), " day"),
    }
}

fn escaped(out: &mut Written, text: &str) {
    out.text(&text.replace('&', "&amp;").replace('<', "&lt;"));
}
