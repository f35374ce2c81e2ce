//! Two counts over time, as bars in an SVG that stretches to its place.

use maud::{Markup, html};

use crate::{service::Bucket, subscription::keyword};

const HEIGHT: f64 = 100.0;

keyword!(Range { Day = "24h", Week = "7d", Month = "30d" });

impl Range {
    /// The hours in one bar, and the bars.
    pub fn buckets(self) -> (i32, i32) {
        match self {
            Self::Day => (1, 24),
            Self::Week => (6, 28),
            Self::Month => (24, 30),
        }
    }
}

pub struct Chart {
    /// Of the good count and the bad one.
    pub names: [&'static str; 2],
    /// When each bar begins, and its two counts.
    pub bars: Vec<(String, [i64; 2])>,
}

impl Chart {
    pub fn of_attempts(buckets: &[Bucket]) -> Self {
        let bar = |bucket: &Bucket| {
            (bucket.start.format("%b %-d, %H:00 UTC").to_string(), [bucket.delivered, bucket.errors])
        };
        Self { names: ["delivered", "failed attempts"], bars: buckets.iter().map(bar).collect() }
    }

    fn peak(&self) -> i64 {
        self.bars.iter().map(|(_, [good, bad])| good + bad).max().unwrap_or_default()
    }

    fn in_words(&self, [good, bad]: [i64; 2]) -> String {
        format!("{good} {}, {bad} {}", self.names[0], self.names[1])
    }

    pub fn bars(&self) -> Markup {
        let peak = self.peak().max(1) as f64;
        // One failure among a million must still be seen.
        let height =
            |count: i64| if count <= 0 { 0.0 } else { (count as f64 / peak * (HEIGHT - 4.0)).max(3.0) };
        let totals = [0, 1].map(|which| self.bars.iter().map(|(_, counts)| counts[which]).sum());
        html! {
            svg.bars viewBox={ "0 0 " (self.bars.len() * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(self.in_words(totals)) {
                @for (at, (start, counts)) in self.bars.iter().enumerate() {
                    @let (x, [good, bad]) = (at * 10 + 1, counts.map(height));
                    g {
                        title { (start) ": " (self.in_words(*counts)) }
                        rect.slot x=(x) y="0" width="8" height=(HEIGHT) {}
                        rect.good x=(x) y=(HEIGHT - good) width="8" height=(good) {}
                        rect.bad x=(x) y=(HEIGHT - good - bad) width="8" height=(bad) {}
                    }
                }
            }
        }
    }

    pub fn figure(&self) -> Markup {
        html! {
            figure {
                figcaption {
                    span.key.good { (self.names[0]) } span.key.bad { (self.names[1]) }
                    span.quiet { "Tallest bar: " (self.peak()) }
                }
                (self.bars())
                div.axis { span { @if let Some((start, _)) = self.bars.first() { (start) } } span { "now" } }
            }
        }
    }
}
