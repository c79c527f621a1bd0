use std::{fs, time::Duration};

use http::{HeaderName, HeaderValue, Method, Request, Uri, header::CONTENT_TYPE};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tidegate::Rate;
use tidegate_core::units::parse_duration;
use tidegate_report::{
    figures::{number, percent, span},
    offline::knee::{self, Ending, HttpTarget, Report, Step, StepOutcome},
};

use crate::{
    outcome::{Failure, Outcome, Status},
    output::{Format, table},
    remote::is_on_this_machine,
};

const BAR_WIDTH: f64 = 20.0;

/// Raise the load on a URL in steps, and find the knee
///
/// It overloads the backend for a few seconds. Aim it only at one that is yours, and at best at one
/// that serves no users.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = url)]
    url: Uri,
    /// [default: GET, or POST with a body]
    #[arg(short = 'X', long, value_parser = method)]
    method: Option<Method>,
    /// A header to send; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The body, or @FILE for a file's contents
    #[arg(short = 'd', long, visible_alias = "data")]
    body: Option<String>,
    /// Never send faster than this
    #[arg(long, visible_alias = "ceiling", value_name = "RATE", default_value = "100000/s", value_parser = ceiling)]
    max_rate: f64,
    /// An answer that takes longer has failed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    text.parse()
        .ok()
        .filter(is_http)
        .ok_or("write a whole URL, such as http://127.0.0.1:3000/orders")
}

fn method(text: &str) -> Result<Method, http::method::InvalidMethod> {
    text.to_ascii_uppercase().parse()
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parse =
        |(name, value): (&str, &str)| name.trim().parse().ok().zip(value.trim().parse().ok());
    text.split_once(':').and_then(parse).ok_or("write NAME: VALUE")
}

fn ceiling(text: &str) -> Result<f64, String> {
    let rate = text
        .parse()
        .or_else(|_| text.parse().map(Rate::per_second))
        .map_err(|it| it.to_string())?;
    if (1.0..=1e9).contains(&rate) { Ok(rate) } else { Err("it is at least 1/s".into()) }
}

pub fn run(args: Args) -> Outcome {
    let unusable = |cause| Failure::new(format!("cannot probe {}: {cause}", args.url));
    let target = HttpTarget::new(request(&args)?, args.timeout).map_err(unusable)?;
    tidegate_server::raise_open_file_limit();

    let bar = ProgressBar::new(1).with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::with_template("{bar:30} {elapsed:>3}  {msg}")?);
    bar.enable_steady_tick(Duration::from_millis(250));
    let probe = knee::probe(&target, args.max_rate, |step| {
        bar.set_length((step.done + step.left) as u64);
        bar.set_position(step.done as u64);
        bar.set_message(format!("trying {}/s", number(step.rate)));
    });
    let mut report = tokio::runtime::Runtime::new()?.block_on(probe).map_err(unusable)?;
    drop(bar);
    if report.ending == Ending::Knee && is_on_this_machine(args.url.host()) {
        report.message += " The probe shared this machine's processors with the backend. If they are \
                           what limits it, its knee is higher: probe it from another machine.";
    }

    args.format.print(&report, text)?;
    if matches!(report.ending, Ending::Knee | Ending::Ceiling) {
        return Ok(Status::Fine);
    }
    if args.format.json {
        eprintln!("warning: {}", report.message);
    }
    Ok(Status::Finding)
}

fn request(args: &Args) -> Result<Request<Vec<u8>>, Failure> {
    let body = match args.body.as_deref().map(|body| (body, body.strip_prefix('@'))) {
        Some((_, Some(path))) => {
            fs::read(path).map_err(|cause| Failure::new(format!("cannot read {path}: {cause}")))?
        }
        Some((text, None)) => text.into(),
        None => Vec::new(),
    };
    let is_json = matches!(body.trim_ascii_start(), [b'{' | b'[', ..]);
    let mut request = Request::new(body);
    *request.uri_mut() = args.url.clone();
    *request.method_mut() =
        args.method.clone().unwrap_or(if args.body.is_some() { Method::POST } else { Method::GET });
    request.headers_mut().extend(args.headers.iter().cloned());
    if args.body.is_some() {
        let guessed =
            if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
        request.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(guessed));
    }
    Ok(request)
}

/// Goodput and median latency against the load, as bars.
fn text(report: &Report) -> String {
    let mut steps: Vec<_> = report.steps.iter().collect();
    steps.sort_by(|left, right| left.rate.total_cmp(&right.rate));
    let bar = |step: &Step, of: fn(&Step) -> f64| {
        let most = steps.iter().map(|step| of(step)).fold(f64::MIN_POSITIVE, f64::max);
        "█".repeat((BAR_WIDTH * of(step) / most).ceil() as usize)
    };
    let rows = steps.iter().map(|step| {
        let share = |count: usize| percent(count as f64 / step.requests as f64);
        [
            format!("{}/s", number(step.rate)),
            format!("{}/s", number(step.goodput)),
            bar(step, |step| step.goodput),
            span(step.p50_ms),
            bar(step, |step| step.p50_ms),
            span(step.p99_ms),
            match step.outcome {
                StepOutcome::Healthy => String::new(),
                StepOutcome::Slow => "slow".into(),
                StepOutcome::Failing => format!("{} failed", share(step.failed)),
                StepOutcome::Limited => format!("{} got 429", share(step.limited)),
                StepOutcome::ProbeBehind => "probe fell behind".into(),
            },
        ]
    });
    let plot = table(&["offered", "goodput", "", "p50", "", "p99", ""], rows);
    let next = report.knee.map_or(String::new(), |knee| {
        format!("\nGive the service `capacity: {{knee: {knee}/s}}`, and `tidegate check` derives thresholds from it.")
    });
    format!("{plot}\n\n{}{next}", report.message)
}
