//! Which map an axis name refers to.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use traxis_primitives::NamedAxis;

use super::{Frame, STACK};

/// A map whose body is being traced.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct MapScope {
    /// The name that the user gave it.
    name: Option<Arc<str>>,
    /// The name that its body used, if no map in scope has one.
    adopted: Option<Arc<str>>,
    size: usize,
    /// If it is a `pmap`, the levels of its grid that are left for those nested in it.
    pub levels: Option<Vec<usize>>,
}

impl MapScope {
    pub fn new(name: Option<Arc<str>>, size: usize, levels: Option<Vec<usize>>) -> Result<Self> {
        if let Some(name) = &name {
            ensure!(!name.is_empty(), "an axis name cannot be empty");
            ensure!(
                maps_in_scope().iter().all(|outer| outer.name.as_ref() != Some(name)),
                "the axis name {name:?} is repeated: an enclosing map has it too; rename one of them"
            );
        }
        Ok(Self { name, adopted: None, size, levels })
    }

    /// Its axis. One with no name gets the empty name, which no collective can have.
    pub fn axis(&self) -> NamedAxis {
        NamedAxis::new(self.name.clone().or(self.adopted.clone()).unwrap_or_default(), self.size)
    }
}

/// The enclosing maps, as far as they affect what a function traces to.
pub(crate) fn maps_in_scope() -> Vec<MapScope> {
    let declared = |map: &MapScope| MapScope { adopted: None, ..map.clone() };
    STACK.with_borrow(|stack| stack.iter().flat_map(|frame| &frame.maps).map(declared).collect())
}

/// The enclosing maps under the names they answer to now, for tracing a rule after they have ended.
pub(crate) fn named_maps() -> Vec<MapScope> {
    let named =
        |map: &MapScope| MapScope { name: map.name.clone().or(map.adopted.clone()), ..map.clone() };
    STACK.with_borrow(|stack| stack.iter().flat_map(|frame| &frame.maps).map(named).collect())
}

/// The axis of the enclosing map that `name` refers to.
pub(crate) fn resolve(name: &str) -> Result<NamedAxis> {
    STACK.with_borrow_mut(|stack| {
        let (depth, axis) = find(stack, name)?;
        for frame in &mut stack[depth + 1..] {
            if !frame.names.contains(&axis.name) {
                frame.names.push(axis.name.clone());
            }
        }
        Ok(axis)
    })
}

fn find(stack: &mut [Frame], name: &str) -> Result<(usize, NamedAxis)> {
    let mut maps: Vec<(usize, &mut MapScope)> = Vec::new();
    for (depth, frame) in stack.iter_mut().enumerate() {
        maps.extend(frame.maps.iter_mut().map(|map| (depth, map)));
    }
    if let Some((depth, map)) = maps.iter().rfind(|(_, map)| map.name.as_deref() == Some(name)) {
        return Ok((*depth, map.axis()));
    }
    let bound: Vec<_> = maps.iter().filter_map(|(_, map)| map.name.clone()).collect();
    let fix = format!("name the map you mean with `.axis_name({name:?})`");
    ensure!(
        bound.is_empty(),
        "unbound axis name {name:?}; the names in scope are {bound:?}; {fix}"
    );
    ensure!(!name.is_empty(), "an axis name cannot be empty");
    let Some((depth, innermost)) = maps.pop() else {
        bail!(
            "unbound axis name {name:?}, outside any map; call this under `vmap` or `pmap` with `.axis_name({name:?})`"
        );
    };
    let adopted = innermost.adopted.get_or_insert_with(|| name.into());
    ensure!(
        **adopted == *name,
        "unbound axis name {name:?}; the unnamed map here already stands for {adopted:?}; {fix}"
    );
    Ok((depth, innermost.axis()))
}
