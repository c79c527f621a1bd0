use std::{fmt, str::FromStr, time::Duration};

use super::{UnitError, decimal::Decimal, duration::span, format_duration, lower_case};
use crate::{LONGEST, Micros, SECOND, micros};

/// The most that a structured header's integer holds, and exact in a Lua number.
const MOST: u64 = 999_999_999_999_999;
const MOST_PER_MICROSECOND: u128 = 1_000_000;

/// So many in so long: `50/s`, `20r/s`, `5/15min`, `0.5/s`, `1000 per hour`.
///
/// The count is always whole, so `2.5/s` is five in two seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    count: u64,
    period: Micros,
    /// How many of the periods as written make up `period`.
    stretch: u64,
}

impl Rate {
    /// `count` in each `period`.
    ///
    /// # Errors
    /// A zero period, or more than a trillion a second.
    pub fn new(count: u64, period: Duration) -> Result<Self, UnitError> {
        Self::exact(Decimal { digits: count, scale: 1 }, micros(period)).map_err(|cause| {
            UnitError::new(&format!("{count}/{}", format_duration(period)), "rate", cause)
        })
    }

    /// How many pass in one [`period`](Self::period).
    pub fn count(self) -> u64 {
        self.count
    }

    /// The time in which [`count`](Self::count) pass.
    pub fn period(self) -> Duration {
        Duration::from_micros(self.period)
    }

    /// [`period`](Self::period) in microseconds.
    #[doc(hidden)]
    pub fn period_micros(self) -> Micros {
        self.period
    }

    /// The average in one second.
    pub fn per_second(self) -> f64 {
        self.count as f64 * SECOND as f64 / self.period as f64
    }

    /// The count as it was written, rounded down and at least one: a bucket's default burst.
    #[doc(hidden)]
    pub fn written_count(self) -> u64 {
        (self.count / self.stretch).max(1)
    }

    fn exact(count: Decimal, period: Micros) -> Result<Self, &'static str> {
        let common = greatest_common_divisor(count.digits, count.scale);
        let (count, stretch) = (count.digits / common, count.scale / common);
        let period = period.saturating_mul(stretch);
        if period == 0 {
            Err("the period cannot be zero")
        } else if period > LONGEST {
            Err("it is too slow; the period comes to over a hundred years")
        } else if count > MOST || u128::from(count) > u128::from(period) * MOST_PER_MICROSECOND {
            Err("it is too fast; the most is 15 digits, and a trillion a second")
        } else {
            Ok(Self { count, period, stretch })
        }
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "write a count and a period, such as 50/s, 100/min or 5/15min";
        let (count, rest) = Decimal::take(text.trim())?.ok_or(FORM)?;
        // Nobody pads a fraction so, but much of the world writes 1500 as `1.500`.
        if let Some((whole, after)) = text.trim().split_once('.')
            && whole.len() <= 3
            && whole.parse().is_ok_and(|whole: u16| whole > 0)
            && after.find(|c: char| !c.is_ascii_digit()) == Some(3)
            && after[..3].ends_with('0')
        {
            return Err("the dot may mark thousands or a fraction; write 1500 or 1.5");
        }
        let period = match rest {
            "rps" | "qps" => "s",
            "rpm" => "min",
            _ => {
                let (noun, period) =
                    rest.split_once('/').or(rest.split_once("per ")).ok_or(FORM)?;
                let nouns = ["", "r", "req", "reqs", "request", "requests"];
                nouns.contains(&noun.trim()).then_some(period).ok_or(FORM)?
            }
        };
        Self::exact(count, span(period, Some(Decimal::ONE))?)
    }
}

impl FromStr for Rate {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        Self::parse(&lower_case(text)).map_err(|cause| UnitError::new(text, "rate", cause))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = format_duration(Duration::from_micros(self.period / self.stretch));
        let bare_unit =
            period.strip_prefix('1').filter(|unit| unit.chars().all(char::is_alphabetic));
        write!(f, "{}/{}", self.count as f64 / self.stretch as f64, bare_unit.unwrap_or(&period))
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
