//! Bounds the connections that wait for a next request. The HTTP client's pool bounds only their time.

use std::{collections::BTreeMap, sync::Arc, task::Waker};

use parking_lot::Mutex;

/// The client's read buffer stays as large as the largest answer. A connection counts once more for each
/// of these in that answer.
const BUFFER_BYTES: usize = 8 << 10;

/// The connections whose answer has begun, or that have had no request. They look alike from below the
/// client, so a response whose body has stalled can be cut off too. Its status still counts.
pub struct IdleConnections {
    most: usize,
    places: Mutex<Places>,
}

#[derive(Default)]
struct Places {
    last_number: u64,
    /// Each connection's weight and the task that reads it, with the longest silent first.
    readers: BTreeMap<u64, (usize, Waker)>,
    weight: usize,
}

/// One connection's place among them. Dropping it gives the place up.
pub struct Place {
    list: Arc<IdleConnections>,
    number: u64,
}

impl IdleConnections {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, places: Mutex::default() })
    }

    /// `reader` is woken if the connection loses its place to a newer one.
    pub fn add(self: &Arc<Self>, reader: &Waker, largest_answer: usize) -> Place {
        let (mut places, weight) = (self.places.lock(), self.most.min(1 + largest_answer / BUFFER_BYTES));
        let number = places.last_number + 1;
        places.readers.insert(number, (weight, reader.clone()));
        (places.last_number, places.weight) = (number, places.weight + weight);
        while places.weight > self.most
            && let Some((_, (weight, oldest))) = places.readers.pop_first()
        {
            places.weight -= weight;
            oldest.wake();
        }
        Place { list: self.clone(), number }
    }
}

impl Place {
    pub fn is_lost(&self) -> bool {
        !self.list.places.lock().readers.contains_key(&self.number)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = self.list.places.lock();
        places.weight -= places.readers.remove(&self.number).map_or(0, |(weight, _)| weight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_with_a_large_buffer_takes_the_place_of_several() {
        let list = IdleConnections::new(4);
        let mut places = Vec::from_iter([0, 0, 0, 20_000].map(|answer| list.add(Waker::noop(), answer)));
        assert_eq!(Vec::from_iter(places.iter().map(Place::is_lost)), [true, true, false, false]);
        places.pop();
        places.extend([0; 3].map(|answer| list.add(Waker::noop(), answer)));
        assert!(!places[2].is_lost());
    }
}
