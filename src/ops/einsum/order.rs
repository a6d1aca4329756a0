//! Chooses the order in which einsum contracts its operands, two at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A set of labels, with a bit for each.
pub(super) type Labels = u128;

/// Every order is searched for this many operands or fewer, which takes 3^n steps.
const SEARCHED: usize = 8;

/// One contraction. Its result is numbered after the operands and the results before it.
pub(super) struct Step {
    pub pair: [usize; 2],
    /// The labels that the result keeps.
    pub kept: Labels,
}

/// Arrays to be contracted into one. Each label is in two of them, or in one and the `output`.
pub(super) struct Network<'a> {
    pub inputs: Vec<Labels>,
    pub output: Labels,
    pub extents: &'a [usize],
}

fn members(mut set: Labels) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = set.trailing_zeros() as usize;
        set &= set.checked_sub(1)?;
        Some(lowest)
    })
}

impl Network<'_> {
    pub fn order(&self) -> Vec<Step> {
        if self.inputs.len() <= SEARCHED {
            return self.optimal();
        }
        // Neither measure is the better for every network.
        let growth =
            |x, y, kept| self.size(kept).saturating_sub(self.size(x)).saturating_sub(self.size(y));
        let (lean, cheap) = (self.greedy(growth), self.greedy(|x, y, _| self.size(x | y)));
        std::cmp::min_by_key(lean, cheap, |(cost, _)| *cost).1
    }

    fn size(&self, labels: Labels) -> i128 {
        members(labels).fold(1, |size, label| size.saturating_mul(self.extents[label] as i128))
    }

    /// The order with the fewest multiplications, built up over the subsets of the operands.
    fn optimal(&self) -> Vec<Step> {
        let all = (1usize << self.inputs.len()) - 1;
        let union =
            |subset: usize| members(subset as Labels).fold(0, |labels, x| labels | self.inputs[x]);
        let kept: Vec<Labels> =
            (0..=all).map(|subset| union(subset) & (self.output | union(all ^ subset))).collect();
        // For each subset, the cost of contracting it and one of the two parts that meet last.
        let mut best = vec![(0i128, 0); all + 1];
        for subset in (1..=all).filter(|subset| !subset.is_power_of_two()) {
            let parts =
                std::iter::successors(Some(subset), |part| Some((part - 1) & subset)).skip(1);
            let priced = parts.take_while(|&part| part > subset ^ part).map(|part| {
                let (rest, last) = (subset ^ part, self.size(kept[part] | kept[subset ^ part]));
                (last.saturating_add(best[part].0).saturating_add(best[rest].0), rest)
            });
            best[subset] = priced.min().expect("the subset has two members or more");
        }
        let mut steps = Vec::new();
        self.unfold(all, &|subset| (best[subset].1, kept[subset]), &mut steps);
        steps
    }

    /// Adds the steps that contract `subset`, and gives the number of its result.
    fn unfold(
        &self,
        subset: usize,
        choice: &dyn Fn(usize) -> (usize, Labels),
        steps: &mut Vec<Step>,
    ) -> usize {
        if subset.is_power_of_two() {
            return subset.ilog2() as usize;
        }
        let (part, kept) = choice(subset);
        let pair = [part, subset ^ part].map(|part| self.unfold(part, choice, steps));
        steps.push(Step { pair, kept });
        self.inputs.len() + steps.len() - 1
    }

    /// Takes the pair with the lowest `price` each time, given its labels and those it keeps, but
    /// leaves outer products to the end. Gives the multiplications too.
    fn greedy(&self, price: impl Fn(Labels, Labels, Labels) -> i128) -> (i128, Vec<Step>) {
        let mut live: Vec<Option<Labels>> = self.inputs.iter().copied().map(Some).collect();
        let (mut steps, mut candidates, mut paired) = (Vec::new(), BinaryHeap::new(), 0);
        let mut cost = 0;
        while steps.len() + 1 < self.inputs.len() {
            let [_, in_two, in_three] = live
                .iter()
                .flatten()
                .fold([0; 3], |[one, two, three], x| [one | x, two | one & x, three | two & x]);
            // What a pair keeps does not change as others are contracted, so it is priced once.
            for later in paired..live.len() {
                for earlier in 0..later {
                    let Some((x, y)) = live[earlier].zip(live[later]) else { continue };
                    let kept = (x | y) & self.output | (x ^ y) & in_two | x & y & in_three;
                    candidates.push(Reverse((
                        x & y == 0,
                        price(x, y, kept),
                        [earlier, later],
                        kept,
                    )));
                }
            }
            paired = live.len();
            let (pair, kept) = std::iter::from_fn(|| candidates.pop())
                .map(|Reverse((_, _, pair, kept))| (pair, kept))
                .find(|(pair, _)| pair.iter().all(|&x| live[x].is_some()))
                .expect("every live pair is a candidate");
            let labels = pair.into_iter().filter_map(|x| live[x].take()).fold(0, |all, x| all | x);
            cost = self.size(labels).saturating_add(cost);
            live.push(Some(kept));
            steps.push(Step { pair, kept });
        }
        (cost, steps)
    }
}
