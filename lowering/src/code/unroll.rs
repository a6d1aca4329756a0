//! Takes several turns of a loop at a time, so that a thread has their loads in flight together.

use super::{Scope, State, Val};

impl<'a> Scope<'a> {
    /// [`super::Builder::for_range`], with up to [`Self::unroll`] turns in each of the loop's own.
    /// If that is all of them no loop is left, and later passes find their values in registers.
    pub(super) fn each_turn(
        &self,
        (start, end, stride): (Val<'a>, Val<'a>, usize),
        state: State<'a>,
        body: &dyn Fn(Val<'a>, State<'a>) -> State<'a>,
    ) -> State<'a> {
        let code = self.code;
        if self.unroll == 1 {
            return code.for_range((start, end, stride), state, body);
        }
        // A team's members start below the stride, and all make this many turns or one more.
        let is_member = self.team.is_some_and(|team| team.member().value == start.value);
        let turns = if is_member { end / stride } else { (end - start + (stride - 1)) / stride };
        let together = turns.as_index().map_or(self.unroll, |turns| turns.clamp(1, self.unroll));
        let covered = turns / together * (together * stride);
        let state =
            code.for_range((code.index(0), covered, together * stride), state, &|first, state| {
                (0..together).fold(state, |state, turn| body(start + first + turn * stride, state))
            });
        if covered.value == end.value {
            return state;
        }
        code.for_range((start + covered, end, stride), state, body)
    }
}
