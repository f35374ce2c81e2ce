//! Spreads busy lanes over the replicas.

use uuid::Uuid;

/// Given how many lanes this replica and each other one has: who should get some, and how many.
/// Only the fullest gives, so that several do not flood the same newcomer.
pub fn surplus(me: Uuid, mine: usize, others: &[(Uuid, usize)]) -> Option<(Uuid, usize)> {
    let (successor, fewest) = others.iter().copied().min_by_key(|(id, lanes)| (*lanes, *id))?;
    let is_fullest = others.iter().all(|(id, lanes)| (*lanes, *id) < (mine, me));
    Some((successor, mine.saturating_sub(fewest) / 2)).filter(|(_, count)| is_fullest && *count > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_gives_half_the_difference_to_the_emptiest() {
        let [me, a, b] = [1, 2, 3].map(Uuid::from_u128);
        assert_eq!(surplus(me, 10, &[(a, 4), (b, 0)]), Some((b, 5)));
        assert_eq!(surplus(me, 10, &[(a, 11), (b, 0)]), None);
        assert_eq!(surplus(me, 1, &[(a, 0)]), None);
        assert_eq!(surplus(me, 10, &[]), None);
    }
}
