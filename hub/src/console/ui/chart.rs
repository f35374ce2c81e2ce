//! Deliveries and failures over time, as bars in an SVG that stretches to its place.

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

fn peak(buckets: &[Bucket]) -> i64 {
    buckets.iter().map(|bucket| bucket.delivered + bucket.errors).max().unwrap_or_default()
}

pub fn bars(buckets: &[Bucket]) -> Markup {
    let peak = peak(buckets).max(1) as f64;
    // One failure among a million must still be seen.
    let height = |count: i64| if count == 0 { 0.0 } else { (count as f64 / peak * (HEIGHT - 4.0)).max(3.0) };
    let [delivered, errors] =
        [|b: &Bucket| b.delivered, |b: &Bucket| b.errors].map(|of| buckets.iter().map(of).sum::<i64>());
    html! {
        svg.bars viewBox={ "0 0 " (buckets.len() * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img"
            aria-label={ (delivered) " delivered, " (errors) " failed attempts" } {
            @for (at, bucket) in buckets.iter().enumerate() {
                @let (x, good, bad) = (at * 10 + 1, height(bucket.delivered), height(bucket.errors));
                g {
                    title { (bucket.start.format("%b %-d, %H:00 UTC")) ": " (bucket.delivered) " delivered, " (bucket.errors) " failed attempts" }
                    rect.slot x=(x) y="0" width="8" height=(HEIGHT) {}
                    rect.good x=(x) y=(HEIGHT - good) width="8" height=(good) {}
                    rect.bad x=(x) y=(HEIGHT - good - bad) width="8" height=(bad) {}
                }
            }
        }
    }
}

pub fn figure(buckets: &[Bucket]) -> Markup {
    html! {
        figure {
            figcaption {
                span.key.good { "Delivered" } span.key.bad { "Failed attempts" }
                span.quiet { "Tallest bar: " (peak(buckets)) }
            }
            (bars(buckets))
            div.axis {
                span { @if let Some(first) = buckets.first() { (first.start.format("%b %-d, %H:00 UTC")) } }
                span { "now" }
            }
        }
    }
}
