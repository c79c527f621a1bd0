//! Which load to try next.
//!
//! It rises until a step goes badly, and never goes higher again: it halves the gap below that step.
//! The bad step that finally bounds the knee is run twice, so that a hiccup is not taken for the knee.

use super::{Ending, Step, StepOutcome};

const RISE: f64 = 1.6;
/// The search ends when the bad step is within this of the good one.
const CLOSE_ENOUGH: f64 = 1.07;
const LIGHTEST: f64 = 0.2;
/// A step that the probe itself spoilt is run again, up to this many times in all.
const MOST_REPEATS: usize = 4;
const MOST_STEPS: usize = 40;

pub(super) struct Search {
    first: f64,
    ceiling: f64,
    pub steps: Vec<Step>,
}

impl Search {
    pub fn new(first: f64, ceiling: f64) -> Self {
        Self { first: rounded(first).min(ceiling), ceiling, steps: Vec::new() }
    }

    pub fn next_rate(&self) -> Option<f64> {
        let Some(last) = self.steps.last() else { return Some(self.first) };
        if last.outcome == StepOutcome::Limited || self.steps.len() >= MOST_STEPS {
            return None;
        }
        match (self.highest_good(), self.lowest_bad()) {
            (Some(good), None) => {
                (good < self.ceiling).then(|| rounded(good * RISE).min(self.ceiling))
            }
            (Some(good), Some(bad)) if bad > good * CLOSE_ENOUGH => {
                Some(rounded((good * bad).sqrt()))
            }
            (Some(_), Some(bad)) => {
                let judged = self.at(bad).filter(|it| it.outcome != StepOutcome::ProbeBehind);
                (judged.count() < 2 && self.at(bad).count() < MOST_REPEATS).then_some(bad)
            }
            (None, bad) => bad.map(|bad| rounded(bad / 3.0)).filter(|rate| *rate >= LIGHTEST),
        }
    }

    /// A guess, for a progress bar.
    pub fn steps_left(&self) -> usize {
        let gap = self
            .lowest_bad()
            .zip(self.highest_good())
            .map_or(RISE * RISE, |(bad, good)| bad / good);
        (gap.ln() / CLOSE_ENOUGH.ln()).log2().ceil().max(0.0) as usize + 1
    }

    pub fn ending(&self) -> Ending {
        let (good, bad) = (self.highest_good(), self.lowest_bad());
        let is_the_backends =
            |step: &Step| matches!(step.outcome, StepOutcome::Slow | StepOutcome::Failing);
        let near =
            |good: f64| self.steps.iter().filter(move |it| it.rate > good && it.rate < good * 1.15);
        match (good, bad) {
            _ if self.steps.iter().any(|step| step.outcome == StepOutcome::Limited) => {
                Ending::Limiter
            }
            (None, _) if self.steps.iter().any(is_the_backends) => Ending::NeverHealthy,
            (Some(good), None) if good >= self.ceiling => Ending::Ceiling,
            (Some(good), _) if near(good).any(is_the_backends) => Ending::Knee,
            _ => Ending::ProbeIsTheBottleneck,
        }
    }

    /// The most that was served well. A backend that sheds load after a burst gets through a short
    /// step above its capacity; what it served while shedding is then the truer figure.
    pub fn best(&self) -> f64 {
        let good = self.highest_good().unwrap_or(0.0);
        let above = self.steps.iter().filter(|step| step.rate > good * 1.15);
        let shedding = above.filter(|step| {
            step.outcome == StepOutcome::Failing && step.p50_ms <= self.slowest_good()
        });
        let served = shedding.map(|step| step.goodput).reduce(f64::max);
        served
            .filter(|served| *served > good / 2.0)
            .map_or(good, |served| good.min(rounded(served)))
    }

    fn good(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.outcome == StepOutcome::Healthy)
    }

    fn slowest_good(&self) -> f64 {
        1.5 * self.good().map(|step| step.p50_ms).fold(0.0, f64::max)
    }

    fn highest_good(&self) -> Option<f64> {
        self.good().map(|step| step.rate).reduce(f64::max)
    }

    fn lowest_bad(&self) -> Option<f64> {
        let good = self.highest_good().unwrap_or(0.0);
        self.steps.iter().map(|step| step.rate).filter(|rate| *rate > good).reduce(f64::min)
    }

    fn at(&self, rate: f64) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| step.rate == rate)
    }
}

/// To three digits.
fn rounded(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate)
}
