//! Who holds how much of something, and so who gives way when it has run out.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use crate::protocol::{key::Digest, party::Party};

#[derive(Default)]
pub struct Holdings {
    total: usize,
    shares: HashMap<Arc<str>, Share>,
}

#[derive(Default)]
struct Share {
    weight: usize,
    callers: HashMap<Digest, Caller>,
}

#[derive(Default)]
struct Caller {
    weight: usize,
    /// Weights by id.
    held: BTreeMap<u64, usize>,
}

impl Holdings {
    /// Ids rise with time.
    pub fn add(&mut self, party: &Party, id: u64, weight: usize) {
        let share = self.shares.entry(party.share.clone()).or_default();
        let caller = share.callers.entry(party.caller).or_default();
        caller.held.insert(id, weight);
        for sum in [&mut caller.weight, &mut share.weight, &mut self.total] {
            *sum += weight;
        }
    }

    pub fn remove(&mut self, party: &Party, id: u64) -> Option<()> {
        let share = self.shares.get_mut(&party.share)?;
        let caller = share.callers.get_mut(&party.caller)?;
        let weight = caller.held.remove(&id)?;
        for sum in [&mut caller.weight, &mut share.weight, &mut self.total] {
            *sum -= weight;
        }
        if share.weight == 0 {
            self.shares.remove(&party.share);
        } else if caller.weight == 0 {
            share.callers.remove(&party.caller);
        }
        Some(())
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn has_share(&self, share: &str) -> bool {
        self.shares.contains_key(share)
    }

    /// How many the caller holds, and their weight.
    pub fn of_caller(&self, share: &str, caller: Digest) -> (usize, usize) {
        let caller = self.shares.get(share).and_then(|share| share.callers.get(&caller));
        caller.map_or((0, 0), |caller| (caller.held.len(), caller.weight))
    }

    pub fn of_heaviest_caller(&self, share: &str) -> usize {
        self.shares.get(share).and_then(Share::heaviest).map_or(0, |caller| caller.weight)
    }

    /// The ids, oldest first, of whoever holds at least twice what `party` would with `more`: the heaviest caller in
    /// the heaviest share, or else in the party's own. The margin keeps two parties from taking turns to evict each other.
    pub fn of_richer(&self, party: &Party, more: usize) -> Option<impl DoubleEndedIterator<Item = u64>> {
        let own = self.shares.get(&party.share);
        let dwarfs = |theirs: usize, ours: usize| theirs >= 2 * (ours + more);
        let heaviest = self.shares.values().max_by_key(|share| share.weight);
        let richer = match heaviest.filter(|share| dwarfs(share.weight, own.map_or(0, |own| own.weight))) {
            Some(share) => share.heaviest(),
            None => {
                own?.heaviest().filter(|caller| dwarfs(caller.weight, self.of_caller(&party.share, party.caller).1))
            }
        };
        Some(richer?.held.keys().copied())
    }
}

impl Share {
    fn heaviest(&self) -> Option<&Caller> {
        self.callers.values().max_by_key(|caller| caller.weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::support::party;

    #[test]
    fn the_heaviest_gives_way_to_the_light_and_never_to_its_equal() {
        let (mut holdings, mut ids) = (Holdings::default(), 0..);
        let [hog, fellow, rival, newcomer] =
            [("a", 1), ("a", 2), ("b", 1), ("c", 1)].map(|(host, user)| party(host, user));
        for (party, count) in [(&hog, 10), (&fellow, 1), (&rival, 8)] {
            ids.by_ref().take(count).for_each(|id| holdings.add(party, id, 1));
        }
        let victims = |party| holdings.of_richer(party, 1).map(Vec::from_iter);
        assert_eq!([&newcomer, &fellow].map(victims), [Some((0..10).collect()), Some((0..10).collect())]);
        assert_eq!([&rival, &hog].map(victims), [None, None]);

        (0..10).for_each(|id| holdings.remove(&hog, id).unwrap());
        holdings.remove(&fellow, 10).unwrap();
        assert_eq!((holdings.total(), holdings.has_share(&hog.share)), (8, false));
    }
}
