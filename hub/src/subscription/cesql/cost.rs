//! What a filter may cost, known before it runs. Ingest keeps costly ones off the threads that serve requests.

use std::{iter::Sum, time::Duration};

use super::{
    functions::Function,
    program::{Program, Step},
};

/// A subscription's filters are ordinary if they take no more nanoseconds than storing a job does, on attributes
/// of a usual length.
const ORDINARY: f64 = 8000.0;
const USUAL_BYTES: f64 = 256.0;

/// Roughly the most nanoseconds for one event: a fixed part, and a part for each byte of its longest attribute.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub fixed: f64,
    pub per_byte: f64,
}

impl Cost {
    pub fn fixed(fixed: f64) -> Self {
        Self { fixed, per_byte: 0.0 }
    }

    /// What a subscription with this cost counts against its tenant's limit.
    pub fn beyond_ordinary(self) -> Duration {
        const HOUR: f64 = 3.6e12;
        Duration::from_nanos((self.fixed + self.per_byte * USUAL_BYTES - ORDINARY).clamp(0.0, HOUR) as u64)
    }

    pub(super) fn of(program: &Program) -> Self {
        let mut cost = Self::fixed(20.0 * program.steps.len() as f64);
        // What the steps spend on each byte of a text, and how many times longer joining can make one.
        let (mut reading, mut growth) = (0.0, 1.0_f64);
        for step in &program.steps {
            match *step {
                // Its text may be read as a number, which takes a few passes.
                Step::Attribute(_) => cost.per_byte += 2.0,
                Step::Like { pattern, .. } => {
                    reading += program.patterns[usize::from(pattern)].cost_per_byte()
                }
                Step::Call { function, arguments } => {
                    reading += 10.0;
                    if matches!(function, Function::Concat | Function::ConcatWs) {
                        growth = (growth * f64::from(arguments.max(1))).min(1e6);
                    }
                }
                _ => {}
            }
        }
        let patterns = program.patterns.iter().map(|pattern| pattern.fixed_cost());
        cost.fixed += (1.0 + reading * growth) * program.text_bytes() as f64 + patterns.sum::<f64>();
        cost.per_byte += reading * growth;
        cost
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |a, b| Self {
            fixed: a.fixed + b.fixed,
            per_byte: a.per_byte + b.per_byte,
        })
    }
}
